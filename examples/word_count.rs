//! Keeps a running count of each word in a growing file, written as `(lucy,3)` in hourly folders.
//!
//! `cargo run --example word_count [INPUT [OUTPUT]]`. Append lines to the input, stop it with
//! Ctrl-C or `kill -9`, and start it again: the counts go on.

use partwise::Result;
use partwise::job::{Job, JobOptions};
use partwise::sink::{FileSink, SinkOptions};
use partwise::source::{FileSource, InputFormat, InputOptions};

const COUNT_WORDS: &str = "
    SELECT '(' || word || ',' || count(*) OVER (PARTITION BY word ROWS UNBOUNDED PRECEDING) || ')'
    FROM (SELECT unnest(string_to_array(line, ',')) AS word FROM input)";

pub(crate) fn sink(output: &str) -> Result<FileSink> {
    let options = SinkOptions::from_pairs([
        ("format", "text"),
        ("partition-by-time", "%Y-%m-%d--%H"),
        ("roll-interval", "20s"),
        ("roll-idle", "10s"),
        ("roll-size", "1GiB"),
    ])?;
    FileSink::new(output, options)
}

pub(crate) fn word_count(input: &str, sink: FileSink) -> Result<Job> {
    let mut lines = InputOptions::default();
    lines.input_format = Some(InputFormat::Text);
    lines.follow = true;
    let options = JobOptions::from_pairs([("sql", COUNT_WORDS), ("checkpoint-interval", "5s")])?;
    Ok(Job::new(FileSource::new(vec![input.into()], lines), sink, options))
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
