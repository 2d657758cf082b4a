//! The two-phase API: writers prepare, your engine saves what they return, a committer commits it.
//!
//! `cargo run --example two_phase -- out/two-phase`

use std::sync::Arc;

use partwise::Result;
use partwise::arrow::array::{Int64Array, RecordBatch};
use partwise::arrow::datatypes::{DataType, Field, Schema};
use partwise::sink::{Committable, FileSink, Opening};

const CHECKPOINT_ID: u64 = 1;

#[tokio::main]
async fn main() -> Result<()> {
    let output = std::env::args().nth(1).unwrap_or("out/two-phase".into());
    let sink = FileSink::builder(output).build()?;
    let schema = Arc::new(Schema::new(vec![Field::new("id", DataType::Int64, false)]));

    let mut committer = sink.committer(schema.clone(), Opening::default()).await?;
    // An engine passes the committables of the checkpoint that it restored. This one has none.
    committer.recover(Vec::new()).await?;
    if committer.last_checkpoint_id() >= Some(CHECKPOINT_ID) {
        println!("an earlier run has published these rows");
        return Ok(());
    }

    // Each writer could be in another process: it needs only the options and the epoch.
    let mut saved = Vec::new();
    for task in 0..3 {
        let writer = sink.writer(schema.clone(), committer.epoch())?;
        let ids = Int64Array::from_iter_values(task * 100..(task + 1) * 100);
        writer.write(RecordBatch::try_new(schema.clone(), vec![Arc::new(ids)])?).await?;
        saved.extend(writer.prepare().await?.iter().map(Committable::to_bytes));
    }

    // The engine makes `saved` durable in its own checkpoint here, and only then commits.
    let restored =
        saved.iter().map(|bytes| Committable::from_bytes(bytes)).collect::<Result<_>>()?;
    let summary = committer.finish(CHECKPOINT_ID, restored).await?;
    println!("published {} rows; a second run publishes none", summary.rows);
    Ok(())
}
