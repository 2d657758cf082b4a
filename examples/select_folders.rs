//! Sums the numbers in one day's folders, with all that is nested in them.
//!
//! `cargo run --example select_folders [OUTPUT]`

use partwise::Result;
use partwise::job::{Job, JobOptions, JobSummary};
use partwise::sink::{FileSink, SinkOptions};
use partwise::source::{FileSource, InputOptions};

pub(crate) async fn select_folders(output: &str) -> Result<JobSummary> {
    let mut input = InputOptions::default();
    input.no_header = true;
    input.schema = Some("n BIGINT".into());
    let source = FileSource::new(vec!["examples/data/folders".into()], input)
        .with_filter(|path| path.split('/').any(|folder| folder.starts_with("2021_01_01_")));

    let options = JobOptions::from_pairs([("sql", "SELECT sum(n) AS total FROM input")])?;
    let sink = FileSink::new(output, SinkOptions::from_pairs([("mode", "overwrite")])?)?;
    Job::new(source, sink, options).run().await
}

#[tokio::main]
async fn main() -> Result<()> {
    let output = std::env::args().nth(1).unwrap_or("out/select_folders.csv".into());
    select_folders(&output).await?;
    println!("the sum is in {output}");
    Ok(())
}
