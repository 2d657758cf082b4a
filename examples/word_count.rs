//! Keeps a running count of each word in a growing file, written as `(lucy,3)` in hourly folders.
//!
//! `cargo run --example word_count [INPUT [OUTPUT]]`. Append lines to the input, stop it with
//! Ctrl-C or `kill -9`, and start it again: the counts go on.

use std::time::Duration;

use partwise::Result;
use partwise::format::FileFormat;
use partwise::job::Job;
use partwise::partition::TimeBuckets;
use partwise::sink::FileSink;
use partwise::source::{FileSource, InputFormat};

const COUNT_WORDS: &str = "
    SELECT '(' || word || ',' || count(*) OVER (PARTITION BY word ROWS UNBOUNDED PRECEDING) || ')'
    FROM (SELECT unnest(string_to_array(line, ',')) AS word FROM input)";

pub(crate) fn sink(output: &str) -> Result<FileSink> {
    FileSink::builder(output)
        .format(FileFormat::Text)
        .partition_by_time(TimeBuckets::Pattern("%Y-%m-%d--%H".into()))
        .roll_interval(Duration::from_secs(20))
        .roll_idle(Duration::from_secs(10))
        .roll_size(1 << 30)
        .build()
}

pub(crate) fn word_count(input: &str, sink: FileSink) -> Result<Job> {
    let lines =
        FileSource::builder([input]).input_format(InputFormat::Text).follow(true).build()?;
    Job::builder(lines, sink).sql(COUNT_WORDS).checkpoint_interval(Duration::from_secs(5)).build()
}

#[tokio::main]
async fn main() -> Result<()> {
    let input = std::env::args().nth(1).unwrap_or("examples/data/words.txt".into());
    let output = std::env::args().nth(2).unwrap_or("out/word_count".into());
    let job = word_count(&input, sink(&output)?)?;
    let handle = job.handle();
    tokio::spawn(async move { tokio::signal::ctrl_c().await.map(|()| handle.stop()) });
    println!("following {input}; Ctrl-C stops");
    println!("{} new rows in {output}", job.run().await?.published.rows);
    Ok(())
}
