//! Choosing partitions by a SQL predicate.

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use datafusion::common::DFSchema;

use crate::sink::Maintenance;
use crate::{Error, ErrorKind, Result};

impl Maintenance {
    /// As [`filter`](Self::filter), by SQL over the partition columns, such as `dt < '2027-01-01'`.
    pub fn filter_sql(self, predicate: impl Into<String>) -> Self {
        let predicate = predicate.into();
        self.filter(move |partitions| {
            evaluate(&predicate, partitions).map_err(|error| {
                let names: Vec<_> =
                    partitions.schema_ref().fields().iter().map(|f| f.name()).collect();
                let error = error
                    .with_kind(ErrorKind::BadConfig)
                    .context(format_args!("the predicate {predicate:?}"));
                error.with_help(format!(
                    "write a condition on the partition columns, which are {names:?}"
                ))
            })
        })
    }
}

fn evaluate(predicate: &str, partitions: &RecordBatch) -> Result<BooleanArray> {
    // Its `now()` and `current_date` need no planner to give them a value.
    let state = crate::query::session_context(1 << 20, 1)?.state();
    let schema = DFSchema::try_from(partitions.schema())?;
    let expression = crate::query::expression(predicate, &schema, &state)?;
    let answers = state.create_physical_expr(expression, &schema)?.evaluate(partitions)?;
    let answers = answers.into_array(partitions.num_rows())?;
    answers.as_boolean_opt().cloned().ok_or_else(|| Error::bad_config("it is not true or false"))
}
