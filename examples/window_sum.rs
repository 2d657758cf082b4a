//! Sums amounts by category in one-second windows, as a batch that leaves only finished parts.
//!
//! `cargo run --example window_sum [OUTPUT]`

use partwise::Result;
use partwise::job::{Job, JobOptions, JobSummary};
use partwise::sink::{FileSink, SinkOptions};
use partwise::source::{FileSource, InputOptions};

pub(crate) async fn window_sum(output: &str) -> Result<JobSummary> {
    let mut input = InputOptions::default();
    input.no_header = true;
    input.schema = Some("category STRING, amount BIGINT".into());
    let source = FileSource::new(vec!["examples/data/categories.csv".into()], input);

    // The rows have no time of their own, so all are in the window in which the run starts.
    let options = JobOptions::from_pairs([
        ("window", "1s"),
        ("sql", "SELECT category, sum(amount) AS total FROM input GROUP BY window_start, category"),
    ])?;
    let sink = FileSink::new(output, SinkOptions::from_pairs([("format", "csv")])?)?;
    Job::new(source, sink, options).run().await
}

#[tokio::main]
async fn main() -> Result<()> {
    let output = std::env::args().nth(1).unwrap_or("out/window_sum".into());
    let summary = window_sum(&output).await?;
    println!("{} new rows in {output}", summary.published.rows);
    Ok(())
}
