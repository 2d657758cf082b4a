//! The managed API: commit rows together with your position, and resume from it.
//!
//! `cargo run --example managed -- out/managed`. Kill it and run it again: each id is there once.

use std::sync::Arc;
use std::time::Duration;

use partwise::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use partwise::sink::FileSink;
use partwise::{Error, Result};

const PAGES: i64 = 10;

/// Stands for any input that can be read again from a position.
fn page(number: i64) -> Result<RecordBatch> {
    let ids = number * 100..(number + 1) * 100;
    let parity = ids.clone().map(|id| if id % 2 == 0 { "even" } else { "odd" });
    Ok(RecordBatch::try_from_iter([
        ("id", Arc::new(Int64Array::from_iter_values(ids)) as ArrayRef),
        ("parity", Arc::new(StringArray::from_iter_values(parity))),
    ])?)
}

#[tokio::main]
async fn main() -> Result<()> {
    let output = std::env::args().nth(1).unwrap_or("out/managed".into());
    let sink = FileSink::builder(output)
        .partition_by(["parity"])
        .compact_for(Duration::from_mins(1))
        .build()?;
    let mut session = sink.open(page(0)?.schema()).await?;

    let saved = session.position().map(|bytes| bytes[..].try_into().map(i64::from_le_bytes));
    let next = saved.unwrap_or(Ok(0)).map_err(|_| Error::corrupt("the position is not a page"))?;
    for number in next..PAGES {
        session.write(page(number)?).await?;
        session.commit((number + 1).to_le_bytes().to_vec()).await?;
    }
    let summary = session.finish(PAGES.to_le_bytes().to_vec()).await?;
    println!("started at page {next}; published {} rows in {} parts", summary.rows, summary.parts);
    Ok(())
}
