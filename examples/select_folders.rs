//! Sums the numbers in one day's folders, with all that is nested in them.
//!
//! `cargo run --example select_folders [OUTPUT]`

use partwise::Result;
use partwise::job::{Job, JobSummary};
use partwise::sink::{FileSink, Mode};
use partwise::source::FileSource;

pub(crate) async fn select_folders(output: &str) -> Result<JobSummary> {
    let source = FileSource::builder(["examples/data/folders"])
        .no_header(true)
        .schema("n BIGINT")
        .build()?
        .with_filter(|path| path.split('/').any(|folder| folder.starts_with("2021_01_01_")));
    let sink = FileSink::builder(output).mode(Mode::Overwrite).build()?;
    Job::builder(source, sink).sql("SELECT sum(n) AS total FROM input").build()?.run().await
}

#[tokio::main]
async fn main() -> Result<()> {
    let output = std::env::args().nth(1).unwrap_or("out/select_folders.csv".into());
    select_folders(&output).await?;
    println!("the sum is in {output}");
    Ok(())
}
