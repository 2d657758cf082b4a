//! Each stage by itself, and each kernel beside its library, on one thread:
//! `cargo bench --bench stages`.

// The kernels are private to the crate, so their files are compiled into this program too.
#![allow(dead_code, unused_imports)]

#[path = "../../src/format/parquet/bits.rs"]
mod bits;
#[path = "../../src/dictionary.rs"]
mod dictionary;
#[path = "../../src/format/row/digits.rs"]
mod digits;
#[path = "../../src/fit.rs"]
mod fit;
#[path = "../../src/sink/write/gather.rs"]
mod gather;
mod kernels;
#[path = "../../src/decode/values/simd.rs"]
mod simd;
#[cfg(target_arch = "x86_64")]
#[path = "../../src/format/parquet/snappy.rs"]
mod snappy;
#[path = "../../src/format/parquet/snappy_words.rs"]
mod snappy_words;
#[path = "../../src/vector.rs"]
mod vector;

use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use partwise::arrow::array::RecordBatch;
use partwise::checkpoint::State;
use partwise::object_store::memory::InMemory;
use partwise::sink::{FileSink, SinkOptions};
use partwise::source::{FileSource, InputOptions, Next, Source};
use partwise::store::Store;
use partwise::{Error, Result};
use tokio::runtime::Runtime;

const ROWS: u64 = 200_000;

/// The same made-up events as CSV and as JSON Lines.
fn events() -> [(&'static str, String); 2] {
    let mut rng = fastrand::Rng::with_seed(1);
    let (mut csv, mut json) = (String::from("id,at,country,store,amount,url\n"), String::new());
    for id in 0..ROWS {
        let at = format!("2026-03-01 {:02}:{:02}:{:02}", id / 9000, id / 150 % 60, id % 60);
        let (country, store) = (rng.u8(..40).min(rng.u8(..40)), rng.u16(..2000));
        let (amount, url) = (f64::from(rng.u32(..100_000)) / 100.0, rng.u64(..1 << 48));
        _ = writeln!(csv, "{id},{at},c{country},{store},{amount:.2},/p/{url:x}");
        _ = writeln!(
            json,
            r#"{{"id":{id},"at":"{at}","country":"c{country}","store":{store},"amount":{amount:.2},"url":"/p/{url:x}"}}"#
        );
    }
    [("events.csv", csv), ("events.jsonl", json)]
}

fn decode(path: &str) -> Vec<RecordBatch> {
    let mut source = FileSource::new(vec![path.into()], InputOptions::default());
    let columns = source.open(&State::new()).unwrap().fields().len();
    let projection = Vec::from_iter(0..columns - source.metadata_columns().len());
    let mut batches = Vec::new();
    loop {
        match source.poll(Duration::from_secs(1)).unwrap() {
            Next::Chunk(chunk) => batches.push(chunk.decode(&projection).unwrap().batch),
            Next::End => return batches,
            _ => {}
        }
    }
}

fn in_memory(pairs: &[(&str, &str)]) -> FileSink {
    let options = SinkOptions::from_pairs([pairs, &[("threads", "1")]].concat()).unwrap();
    FileSink::with_store(Store::new(Arc::new(InMemory::new()), "out".into()), options).unwrap()
}

fn stages(criterion: &mut Criterion) {
    let (runtime, folder) = (Runtime::new().unwrap(), tempfile::tempdir().unwrap());
    let _context = runtime.enter();
    let mut group = criterion.benchmark_group("rows");
    group.throughput(Throughput::Elements(ROWS)).sample_size(20);

    let mut batches = Vec::new();
    for (name, text) in events() {
        let path = folder.path().join(name).display().to_string();
        std::fs::write(&path, text).unwrap();
        group.bench_function(format!("decode {name}"), |bench| bench.iter(|| decode(&path)));
        batches = decode(&path);
    }
    for key in ["country", "store"] {
        let writer = in_memory(&[("partition-by", key)]).writer(batches[0].schema(), 1).unwrap();
        group.bench_function(format!("route by {key}"), |bench| {
            bench.iter(|| batches.iter().for_each(|batch| drop(writer.route(batch).unwrap())));
        });
    }
    for (format, key) in
        [("parquet", "country"), ("parquet", "store"), ("csv", "country"), ("json", "country")]
    {
        group.bench_function(format!("write {format} by {key}"), |bench| {
            bench.iter(|| {
                let sink = in_memory(&[("format", format), ("partition-by", key)]);
                let rows =
                    futures::stream::iter(batches.iter().cloned().map(Ok::<_, partwise::Error>));
                runtime.block_on(sink.write_all(rows)).unwrap()
            });
        });
    }
    group.finish();
    kernels::compare(criterion, &batches);

    let sink = FileSink::new(folder.path().join("out").to_string_lossy(), SinkOptions::default());
    let mut session = runtime.block_on(sink.unwrap().open(batches[0].schema())).unwrap();
    criterion.bench_function("commit one row to disk", |bench| {
        bench.iter(|| {
            runtime.block_on(session.write(batches[0].slice(0, 1))).unwrap();
            runtime.block_on(session.commit("")).unwrap();
        });
    });
}

criterion_group!(benches, stages);
criterion_main!(benches);
