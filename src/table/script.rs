//! `partwise sql`: runs statements in turn and prints their results.

use std::io::Write;

use datafusion::error::DataFusionError;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::prelude::SessionContext;
use datafusion::sql::parser::{DFParser, Statement};
use futures::TryStreamExt;
use futures::future::BoxFuture;

use crate::format::FormatOptions;
use crate::print::Printer;
use crate::sink::SinkOptions;
use crate::{Error, Result, query};

/// Runs statements that are separated by `;`, in a new session that has partwise's tables.
///
/// Results go to `out` as CSV, or as tables for a terminal. Nothing runs unless all statements
/// parse, and the first one that fails ends the run. A closed pipe only cuts results short.
pub async fn run_sql(statements: &str, out: &mut (dyn Write + Send), as_table: bool) -> Result<()> {
    run_boxed(statements, out, as_table).await
}

/// An `async fn` is compiled again in each crate that awaits it. Behind a box, this one is not.
fn run_boxed<'a>(
    statements: &'a str,
    out: &'a mut (dyn Write + Send),
    as_table: bool,
) -> BoxFuture<'a, Result<()>> {
    Box::pin(run_all(statements, out, as_table))
}

async fn run_all(statements: &str, out: &mut (dyn Write + Send), as_table: bool) -> Result<()> {
    let defaults = SinkOptions::default();
    let context = query::session_context(defaults.memory, defaults.threads())?;
    super::register(&context);
    let statements = DFParser::parse_sql(statements.trim_start_matches('\u{feff}'))?;
    let count = statements.len();
    if count == 0 {
        return Err(Error::bad_config("there is no SQL statement to run"));
    }
    for (index, statement) in statements.into_iter().enumerate() {
        let outcome = async {
            match execute(&context, statement).await? {
                rows if rows.schema().fields().is_empty() => Ok(()),
                rows => print(rows, out, as_table).await,
            }
        };
        outcome.await.map_err(with_way_out).map_err(|error| match count {
            1 => error,
            _ => error.context(format_args!("statement {} of {count}", index + 1)),
        })?;
    }
    Ok(())
}

fn with_way_out(error: Error) -> Error {
    match error.cause::<DataFusionError>().map(DataFusionError::find_root) {
        Some(DataFusionError::ResourcesExhausted(_)) => error.with_help(
            "if the query has a join, SET datafusion.optimizer.prefer_hash_join = false lets it spill",
        ),
        _ => error,
    }
}

async fn execute(
    context: &SessionContext,
    statement: Statement,
) -> Result<SendableRecordBatchStream> {
    let plan = query::plan_statement(&context.state(), statement).await?;
    Ok(context.execute_logical_plan(plan).await?.execute_stream().await?)
}

async fn print(
    mut rows: SendableRecordBatchStream,
    out: &mut (dyn Write + Send),
    as_table: bool,
) -> Result<()> {
    let printer = Printer::new(out, FormatOptions::default(), as_table);
    printer.set_schema(&rows.schema())?;
    while !printer.is_closed()
        && let Some(batch) = rows.try_next().await?
    {
        if let Some(formatted) = printer.prepare(&batch)? {
            printer.show(formatted)?;
        }
    }
    printer.finish()
}
