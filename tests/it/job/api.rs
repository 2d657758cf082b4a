//! Jobs that are put together with the builders, from the caller's own stores, readers and streams.

use std::sync::Arc;

use futures::stream;
use partwise::arrow::array::{RecordBatch, RecordBatchIterator, record_batch};
use partwise::arrow::datatypes::{DataType, Field, Fields, Schema, TimeUnit};
use partwise::arrow::error::ArrowError;
use partwise::checkpoint::State;
use partwise::job::{Job, JobSummary};
use partwise::object_store::ObjectStoreExt;
use partwise::object_store::memory::InMemory;
use partwise::sink::FileSink;
use partwise::source::{BatchSource, FileSource, Source};
use partwise::{ErrorKind, Result};

use crate::support::{Scratch, make_old, parts, rows};

async fn run(source: impl Source + 'static, scratch: &Scratch) -> Result<JobSummary> {
    let sink = FileSink::builder(scratch.path("out")).build()?;
    Job::builder(source, sink).sql("SELECT n * 2 AS n FROM input").build()?.run().await
}

fn numbers() -> RecordBatch {
    record_batch!(("n", Int64, [1, 2])).unwrap()
}

#[tokio::test]
async fn files_in_the_callers_own_store_are_read_once() {
    let (scratch, store) = (Scratch::new(), Arc::new(InMemory::new()));
    for (name, text) in [("in/a.csv", "n;k\n1;a\n"), ("in/b.csv", "n;k\n2;b\n")] {
        store.put(&name.into(), text.into()).await.unwrap();
        let source =
            FileSource::builder(["lake://raw/in"]).object_store("lake://raw", store.clone());
        run(source.delimiter(b';').build().unwrap(), &scratch).await.unwrap();
    }
    assert_eq!(rows(&scratch.path("out")), ["2", "4"]);
}

#[tokio::test]
async fn a_reader_or_a_stream_is_a_source_and_its_error_publishes_nothing() {
    let sources = |is_broken: bool| {
        let batches = move || {
            let last =
                if is_broken { Err(ArrowError::CsvError("torn".into())) } else { Ok(numbers()) };
            [Ok(numbers()), last]
        };
        [
            BatchSource::from_reader(RecordBatchIterator::new(batches(), numbers().schema())),
            BatchSource::from_stream(numbers().schema(), stream::iter(batches())),
        ]
    };
    for (broken, whole) in sources(true).into_iter().zip(sources(false)) {
        let scratch = Scratch::new();
        let error = run(broken, &scratch).await.unwrap_err();
        assert!(error.to_string().contains("torn"), "{error}");
        assert!(parts(&scratch.path("out")).is_empty());
        run(whole, &scratch).await.unwrap();
        assert_eq!(rows(&scratch.path("out")), ["2", "2", "4", "4"]);
    }
}

#[tokio::test]
async fn a_panic_is_not_taken_for_bad_input_or_for_the_end() {
    let scratch = Scratch::new();
    let batches =
        (0..2).map(|n| if n == 0 { Ok(numbers()) } else { panic!("a bug of the caller") });
    let source = BatchSource::from_reader(RecordBatchIterator::new(batches, numbers().schema()));
    assert_eq!(run(source, &scratch).await.unwrap_err().kind(), ErrorKind::Panicked);
    assert!(parts(&scratch.path("out")).is_empty());
}

#[test]
fn an_arrow_schema_declares_the_types_that_it_holds() {
    let inner = Fields::from(vec![Field::new("a b", DataType::Int32, true)]);
    let types = [
        DataType::Boolean,
        DataType::Int16,
        DataType::Float32,
        DataType::Decimal128(12, 3),
        DataType::Utf8,
        DataType::Binary,
        DataType::Date32,
        DataType::Timestamp(TimeUnit::Microsecond, None),
        DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        DataType::Timestamp(TimeUnit::Nanosecond, None),
        DataType::new_list(DataType::Struct(inner), true),
    ];
    let scratch = Scratch::new();
    let input = scratch.write("in.jsonl", "{\"odd, \\\"name\":null}\n");
    make_old(&input);
    for data_type in types {
        let schema = Schema::new(vec![Field::new("odd, \"name", data_type.clone(), true)]);
        let mut source = FileSource::builder([&input]).arrow_schema(&schema).build().unwrap();
        let read = source.open(&State::new()).unwrap();
        assert!(read.field(0).data_type().equals_datatype(&data_type), "{data_type}: {read}");
    }
}
