//! From what a user says of the event time to an expression.

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::DFSchema;
use datafusion::error::DataFusionError;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, ExprSchemable, cast};
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;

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
            if text.chars().all(|c| c.is_alphanumeric() || c == '_') {
                return Err(no_column.context("--event-time"));
            }
            expression(text, schema, state)
                .map_err(|error| match error.cause() {
                    Some(DataFusionError::SQL(..)) => no_column,
                    _ => error,
                })
                .map_err(|error| error.context("--event-time"))?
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

/// A SQL expression over some columns, whose names match in any letter case.
pub(crate) fn expression(text: &str, schema: &DFSchema, state: &SessionState) -> Result<Expr> {
    let mut parser =
        Parser::new(&GenericDialect).try_with_sql(text).map_err(DataFusionError::from)?;
    let mut expr = parser.parse_expr().map_err(DataFusionError::from)?;
    // Were the rest ignored, a slip such as `a = 1 b = 2` would choose more than was meant.
    parser.expect_token(&Token::EOF).map_err(DataFusionError::from)?;
    names::rewrite(&mut expr, schema.fields());
    Ok(state.create_logical_expr_from_sql_expr(ast::ExprWithAlias { expr, alias: None }, schema)?)
}
