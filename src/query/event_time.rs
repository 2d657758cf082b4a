//! From what a user says of the event time to an expression.

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::DFSchema;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, ExprSchemable, cast};
use datafusion::sql::sqlparser::ast;

use super::names;
use crate::options::column_index;
use crate::{Error, Result, sql_type};

/// The timestamp that a column's name or a SQL expression stands for. Only a name can be planned
/// without a `state`.
pub fn event_time(text: &str, schema: &DFSchema, state: Option<&SessionState>) -> Result<Expr> {
    let expr = match column_index(schema.as_arrow(), text) {
        Ok(index) => Expr::from(schema.qualified_field(index)),
        Err(no_column) => {
            let Some(state) = state else { return Err(no_column.context("--event-time")) };
            let parsed =
                state.sql_to_expr_with_alias(text, &state.config_options().sql_parser.dialect);
            let mut parsed = match parsed {
                Ok(parsed)
                    if !matches!(parsed.expr, ast::Expr::Identifier(_))
                        && parsed.alias.is_none() =>
                {
                    parsed
                }
                _ => return Err(no_column.context("--event-time")),
            };
            names::rewrite(&mut parsed.expr, schema.fields());
            let expr = state.create_logical_expr_from_sql_expr(parsed, schema);
            expr.map_err(|error| Error::from(error).context("--event-time"))?
        }
    };
    let micros = time_type(&expr.get_type(schema)?, text)?;
    Ok(cast(expr, micros))
}

pub(super) fn time_type(given: &DataType, text: &str) -> Result<DataType> {
    use DataType::*;
    match given {
        Timestamp(_, zone) => Ok(Timestamp(TimeUnit::Microsecond, zone.clone())),
        Date32 | Date64 | Utf8 | LargeUtf8 | Utf8View | Null => Ok(Timestamp(TimeUnit::Microsecond, None)),
        _ => Err(Error::bad_config(format!("--event-time: {text} is {}, not a time", sql_type::name(given))).with_help(format!(
            "say what the number counts: to_timestamp_seconds({text}) or to_timestamp_millis({text})"
        ))),
    }
}
