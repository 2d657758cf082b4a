//! What each format makes of each kind of value.

use std::io::Read;
use std::sync::Arc;

use partwise::Result;
use partwise::arrow::array::*;
use partwise::arrow::datatypes::{Int32Type, SchemaRef, TimestampNanosecondType};
use partwise::arrow::ipc::{reader::FileReader, writer::FileWriter};
use partwise::format::{BulkFormat, BulkWriter, Lines, RowEncoder};

use super::{assert_says, batch, keyed, sink, write};
use crate::support::{Scratch, parts, read_parquet, render};

/// The stored type and the values of one column that was written as Parquet.
async fn stored(pairs: &[(&str, &str)], column: impl Array + 'static) -> Result<String> {
    let scratch = Scratch::new();
    let out = scratch.path("out");
    write(&sink(&out, pairs), batch(vec![("c", Arc::new(column))])).await?;
    let batches = read_parquet(&out.join(&parts(&out)[0]));
    Ok(format!("{}: {}", batches[0].column(0).data_type(), render(&batches).join(" ")))
}

async fn bytes(pairs: &[(&str, &str)], rows: RecordBatch) -> Result<Vec<u8>> {
    let scratch = Scratch::new();
    let out = scratch.path("out");
    write(&sink(&out, pairs), rows).await?;
    Ok(std::fs::read(out.join(&parts(&out)[0]))?)
}

async fn text(pairs: &[(&str, &str)], rows: RecordBatch) -> String {
    String::from_utf8(bytes(pairs, rows).await.unwrap()).unwrap()
}

#[tokio::test]
async fn parquet_has_microseconds_and_signed_integers() {
    let seconds = TimestampSecondArray::from(vec![-1]).with_timezone("Asia/Tokyo");
    assert_eq!(stored(&[], seconds).await.unwrap(), "Timestamp(µs, \"UTC\"): 1969-12-31T23:59:59Z");
    let whole = TimestampNanosecondArray::from(vec![Some(1000), None]);
    assert_eq!(stored(&[], whole).await.unwrap(), "Timestamp(µs): 1970-01-01T00:00:00.000001 NULL");
    assert_eq!(stored(&[], UInt32Array::from(vec![u32::MAX])).await.unwrap(), "Int64: 4294967295");
    assert_eq!(
        stored(&[], Date64Array::from(vec![-86_400_000])).await.unwrap(),
        "Date32: 1969-12-31"
    );
    assert_eq!(stored(&[], StringViewArray::from(vec!["v"])).await.unwrap(), "Utf8: v");
    assert_eq!(stored(&[], NullArray::new(1)).await.unwrap(), "Utf8: NULL");
    let scaled = Decimal128Array::from(vec![12]).with_precision_and_scale(2, -2).unwrap();
    assert_eq!(stored(&[], scaled).await.unwrap(), "Decimal128(4, 0): 1200");
}

#[tokio::test]
async fn what_parquet_cannot_keep_is_an_error_with_a_way_out() {
    let nanos = || TimestampNanosecondArray::from(vec![-1]);
    assert_says(stored(&[], nanos()).await, &["column \"c\"", "`timestamp_unit`"]);
    let kept = stored(&[("timestamp-unit", "ns")], nanos()).await.unwrap();
    assert_eq!(kept, "Timestamp(ns): 1969-12-31T23:59:59.999999999");
    let cut = stored(&[("timestamp-unit", "us")], nanos()).await.unwrap();
    assert_eq!(cut, "Timestamp(µs): 1969-12-31T23:59:59.999999");
    let nested = ListArray::from_iter_primitive::<TimestampNanosecondType, _, _>([
        Some([Some(1)]),
        Some([Some(0)]),
    ]);
    assert_says(stored(&[], nested.clone()).await, &["`timestamp_unit`"]);
    assert!(stored(&[], nested.slice(1, 1)).await.unwrap().ends_with("[1970-01-01T00:00:00]"));
    assert_says(stored(&[], UInt64Array::from(vec![u64::MAX])).await, &["DECIMAL(20, 0)"]);
    assert_says(stored(&[], Time32SecondArray::from(vec![1])).await, &["CAST"]);
    assert_says(stored(&[], Date64Array::from(vec![1])).await, &["time of day"]);
    let too_wide = Decimal128Array::from(vec![100_000]).with_precision_and_scale(2, 0).unwrap();
    assert_says(stored(&[], too_wide).await, &["100000"]);
}

fn nested() -> StructArray {
    let lists = LargeListArray::from_iter_primitive::<Int32Type, _, _>([
        Some(vec![Some(1), None]),
        None,
        Some(vec![]),
    ]);
    let mut maps = MapBuilder::new(None, StringBuilder::new(), UInt8Builder::new());
    for value in [255, 1, 2] {
        maps.keys().append_value("k\"");
        maps.values().append_value(value);
        maps.append(true).unwrap();
    }
    let columns = batch(vec![("l", Arc::new(lists)), ("m", Arc::new(maps.finish()))]);
    StructArray::new(
        columns.schema().fields().clone(),
        columns.columns().into(),
        Some(vec![true, true, false].into()),
    )
}

#[tokio::test]
async fn nested_values_are_kept_in_parquet_and_in_json() {
    let parquet = stored(&[], nested()).await.unwrap();
    assert!(
        parquet.ends_with("{l: [1, NULL], m: {k\": 255}} {l: NULL, m: {k\": 1}} NULL"),
        "{parquet}"
    );
    let json = text(&[("format", "json")], batch(vec![("c", Arc::new(nested()))])).await;
    let expected = [
        r#"{"c":{"l":[1,null],"m":{"k\"":255}}}"#,
        r#"{"c":{"l":null,"m":{"k\"":1}}}"#,
        r#"{"c":null}"#,
    ];
    assert_eq!(json.lines().collect::<Vec<_>>(), expected);
}

fn awkward() -> RecordBatch {
    batch(vec![
        (
            "a,b",
            Arc::new(StringArray::from(vec![
                Some("x\"y"),
                Some(""),
                None,
                Some("1\n2"),
                Some("NA"),
            ])),
        ),
        (
            "f",
            Arc::new(Float64Array::from(vec![
                Some(1.0),
                Some(f64::NAN),
                None,
                Some(-1e+21),
                Some(0.1),
            ])),
        ),
        ("t", Arc::new(TimestampMillisecondArray::from(vec![Some(-1), None, None, None, Some(0)]))),
    ])
}

#[tokio::test]
async fn csv_tells_null_from_empty_and_quotes_only_what_needs_it() {
    assert_eq!(
        text(&[("format", "csv")], awkward()).await,
        "\"a,b\",f,t\n\"x\"\"y\",1.0,1969-12-31 23:59:59.999\n\"\",NaN,\n,,\n\"1\n2\",-1e+21,\nNA,0.1,1970-01-01 00:00:00\n"
    );
    let dialect = [
        ("format", "csv"),
        ("output-delimiter", " "),
        ("output-quote", "'"),
        ("output-null", "NA"),
        ("output-line-end", "crlf"),
        ("output-header", "false"),
    ];
    assert_eq!(
        text(&dialect, awkward().slice(2, 3)).await,
        "NA NA NA\r\n'1\n2' -1e+21 NA\r\n'NA' 0.1 '1970-01-01 00:00:00'\r\n"
    );
    let lone_null = awkward().project(&[1]).unwrap().slice(2, 1);
    assert_eq!(text(&[("format", "csv")], lone_null).await, "f\n\"\"\n");
}

#[tokio::test]
async fn json_keeps_what_it_has_no_number_for() {
    assert_eq!(
        text(&[("format", "json")], awkward().slice(0, 2)).await,
        "{\"a,b\":\"x\\\"y\",\"f\":1.0,\"t\":\"1969-12-31T23:59:59.999\"}\n{\"a,b\":\"\",\"f\":\"NaN\",\"t\":null}\n"
    );
}

#[tokio::test]
async fn text_takes_one_column_with_no_line_ends() {
    assert_says(bytes(&[("format", "text")], awkward()).await, &["one column"]);
    assert_says(
        bytes(&[("format", "text")], awkward().project(&[0]).unwrap()).await,
        &["line end"],
    );
}

#[tokio::test]
async fn another_encoding_is_exact_or_refused() {
    let name = || batch(vec![("n", Arc::new(StringArray::from(vec!["李雷"])))]);
    let encoded =
        async |encoding| bytes(&[("format", "csv"), ("output-encoding", encoding)], name()).await;
    assert_eq!(encoded("GBK").await.unwrap(), b"n\n\xc0\xee\xc0\xd7\n");
    assert_eq!(encoded("utf-8-bom").await.unwrap(), "\u{feff}n\n李雷\n".as_bytes());
    assert_says(encoded("latin1").await, &["'李'", "`output_encoding`"]);
    assert_says(encoded("utf-16").await, &["cannot write"]);
}

#[tokio::test]
async fn compressed_staged_files_merge_into_one_file_with_one_header() {
    for (compression, suffix) in [("gzip", ".csv.gz"), ("zstd", ".csv.zst")] {
        let scratch = Scratch::new();
        let out = scratch.path("out");
        let sink = sink(&out, &[("format", "csv"), ("compression", compression)]);
        let mut session = sink.open(keyed(0..0).schema()).await.unwrap();
        for id in 0..3 {
            session.write(keyed(id..id + 1)).await.unwrap();
            session.commit("").await.unwrap();
        }
        assert_eq!(session.finish("").await.unwrap().parts, 1);
        assert!(parts(&out)[0].ends_with(suffix));
        let (file, mut text) =
            (std::fs::File::open(out.join(&parts(&out)[0])).unwrap(), String::new());
        match compression {
            "gzip" => flate2::read::MultiGzDecoder::new(file).read_to_string(&mut text).unwrap(),
            _ => zstd::Decoder::new(file).unwrap().read_to_string(&mut text).unwrap(),
        };
        assert_eq!(text, "id,k\n0,a\n1,b\n2,a\n");
    }
}

#[derive(Debug)]
struct Tuples;

impl RowEncoder for Tuples {
    fn suffix(&self) -> &str {
        ".log"
    }

    fn encode(&self, batch: &RecordBatch, lines: &mut Lines) -> Result<()> {
        for row in render(std::slice::from_ref(batch)) {
            lines.bytes.extend(format!("({row})\n").bytes());
            lines.end_row();
        }
        Ok(())
    }
}

#[derive(Debug)]
struct Ipc;

impl BulkFormat for Ipc {
    fn suffix(&self) -> &str {
        ".arrow"
    }

    fn create(&self, schema: &SchemaRef) -> Result<Box<dyn BulkWriter>> {
        Ok(Box::new(IpcFile(FileWriter::try_new(Vec::new(), schema)?)))
    }
}

struct IpcFile(FileWriter<Vec<u8>>);

impl BulkWriter for IpcFile {
    fn write(&mut self, batch: &RecordBatch) -> Result<Vec<u8>> {
        self.0.write(batch)?;
        Ok(std::mem::take(self.0.get_mut()))
    }

    fn finish(self: Box<Self>) -> Result<Vec<u8>> {
        Ok(self.0.into_inner()?)
    }
}

#[tokio::test]
async fn users_can_bring_a_row_format_or_a_bulk_format() {
    let scratch = Scratch::new();
    let (rows, bulk) = (scratch.path("rows"), scratch.path("bulk"));
    write(&sink(&rows, &[]).with_row_encoder(Arc::new(Tuples)), keyed(0..2)).await.unwrap();
    assert!(parts(&rows)[0].ends_with(".log"));
    assert_eq!(crate::support::rows(&rows), ["(0|a)", "(1|b)"]);

    write(&sink(&bulk, &[("partition-by", "k")]).with_bulk_format(Arc::new(Ipc)), keyed(0..3))
        .await
        .unwrap();
    let file = std::fs::File::open(bulk.join(&parts(&bulk)[0])).unwrap();
    let batches: Vec<_> = FileReader::try_new(file, None).unwrap().map(Result::unwrap).collect();
    assert_eq!(render(&batches), ["0", "2"]);
}
