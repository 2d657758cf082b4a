//! Sums amounts by category in one-second windows, as a batch that leaves only finished parts.
//!
//! `cargo run --example window_sum [OUTPUT]`

use std::time::Duration;

use partwise::Result;
use partwise::arrow::datatypes::{DataType, Field, Schema};
use partwise::format::FileFormat;
use partwise::job::{Job, JobSummary};
use partwise::sink::FileSink;
use partwise::source::FileSource;

pub(crate) async fn window_sum(output: &str) -> Result<JobSummary> {
    let columns = Schema::new(vec![
        Field::new("category", DataType::Utf8, true),
        Field::new("amount", DataType::Int64, true),
    ]);
    let source = FileSource::builder(["examples/data/categories.csv"])
        .no_header(true)
        .arrow_schema(&columns)
        .build()?;
    let sink = FileSink::builder(output).format(FileFormat::Csv).build()?;

    // The rows have no time of their own, so all are in the window in which the run starts.
    let job = Job::builder(source, sink)
        .window(Duration::from_secs(1))
        .sql("SELECT category, sum(amount) AS total FROM input GROUP BY window_start, category");
    job.build()?.run().await
}

#[tokio::main]
async fn main() -> Result<()> {
    let output = std::env::args().nth(1).unwrap_or("out/window_sum".into());
    let summary = window_sum(&output).await?;
    println!("{} new rows in {output}", summary.published.rows);
    Ok(())
}
