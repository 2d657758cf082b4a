//! The sink by itself, with no DataFusion.

mod api;
mod crashes;
#[cfg(target_os = "linux")]
pub mod disk;
mod formats;
mod life_cycle;
mod modes;
mod partitions;
#[cfg(target_os = "linux")]
mod power_loss;
mod schemas;
mod sharing;
pub mod sim;
mod workload;

use std::path::Path;
use std::sync::Arc;

use partwise::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use partwise::sink::{FileSink, Opening, SinkOptions, Summary};

fn options(pairs: &[(&str, &str)]) -> SinkOptions {
    SinkOptions::from_pairs(pairs.iter().copied()).unwrap()
}

fn sink(output: &Path, pairs: &[(&str, &str)]) -> FileSink {
    FileSink::new(output.to_str().unwrap(), options(pairs)).unwrap()
}

fn batch(columns: Vec<(&str, ArrayRef)>) -> RecordBatch {
    RecordBatch::try_from_iter(columns).unwrap()
}

/// Rows with an `id`, and a key `k` that is `a` for even ids and `b` for odd ones.
fn keyed(ids: std::ops::Range<i64>) -> RecordBatch {
    let keys = ids.clone().map(|id| ["a", "b"][id as usize % 2]);
    batch(vec![
        ("id", Arc::new(Int64Array::from_iter_values(ids))),
        ("k", Arc::new(StringArray::from_iter_values(keys))),
    ])
}

async fn write(sink: &FileSink, batch: RecordBatch) -> partwise::Result<Summary> {
    sink.write_all(futures::stream::iter([Ok::<_, partwise::Error>(batch)])).await
}

#[track_caller]
fn assert_says<T: std::fmt::Debug>(result: partwise::Result<T>, words: &[&str]) {
    let text = result.unwrap_err().to_string();
    for word in words {
        assert!(text.contains(word), "{word:?} is not in: {text}");
    }
}

fn opening(edit: impl FnOnce(&mut Opening)) -> Opening {
    let mut opening = Opening::default();
    edit(&mut opening);
    opening
}
