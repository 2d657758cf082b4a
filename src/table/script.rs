//! `partwise sql`: runs statements in turn and prints their results.

use std::io::{ErrorKind, Write};

use arrow::array::RecordBatch;
use arrow::util::pretty::pretty_format_batches_with_schema;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::prelude::SessionContext;
use datafusion::sql::parser::{DFParser, Statement};
use futures::TryStreamExt;
use futures::future::BoxFuture;

use crate::format::Printer;
use crate::sink::SinkOptions;
use crate::{Error, Result, query};

/// A table is laid out once all its rows are known, so a long result comes as several.
const ROWS_PER_TABLE: usize = 10_000;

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
                rows if as_table => print_tables(rows, out).await,
                rows => print_csv(rows, out).await,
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
    match error.message().contains("HashJoinInput") {
        true => {
            error.with_help("SET datafusion.optimizer.prefer_hash_join = false lets a join spill")
        }
        false => error,
    }
}

async fn execute(
    context: &SessionContext,
    statement: Statement,
) -> Result<SendableRecordBatchStream> {
    let plan = query::plan_statement(&context.state(), statement).await?;
    Ok(context.execute_logical_plan(plan).await?.execute_stream().await?)
}

async fn print_csv(
    mut rows: SendableRecordBatchStream,
    out: &mut (dyn Write + Send),
) -> Result<()> {
    let printer = Printer::new(&SinkOptions::default().format, &rows.schema())?;
    // A statement that fails at once prints no header.
    let mut next = rows.try_next().await?;
    print(out, &printer.header())?;
    while let Some(batch) = next
        && print(out, &printer.rows(&batch)?)?
    {
        next = rows.try_next().await?;
    }
    Ok(())
}

async fn print_tables(
    mut rows: SendableRecordBatchStream,
    out: &mut (dyn Write + Send),
) -> Result<()> {
    let schema = rows.schema();
    let mut print_page = |page: &[RecordBatch]| -> Result<bool> {
        let table = pretty_format_batches_with_schema(schema.clone(), page)?;
        print(out, format!("{table}\n").as_bytes())
    };
    let mut page = Vec::new();
    while let Some(batch) = rows.try_next().await? {
        let is_full = page.iter().map(RecordBatch::num_rows).sum::<usize>() >= ROWS_PER_TABLE;
        if is_full && !print_page(&std::mem::take(&mut page))? {
            return Ok(());
        }
        page.push(batch);
    }
    print_page(&page).map(drop)
}

/// Returns whether anyone still reads. A reader that has had enough, like `head`, is no error.
fn print(out: &mut (dyn Write + Send), bytes: &[u8]) -> Result<bool> {
    match out.write_all(bytes).and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        written => Ok(written.map(|()| true)?),
    }
}
