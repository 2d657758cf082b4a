//! The stock reader and the stock writer's statistics are the oracles for our encoder.

use std::collections::BTreeSet;

use crate::fit::cast;
use arrow::array::*;
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Field, TimeUnit};
use fastrand::Rng;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::ColumnOrder;
use parquet::file::metadata::ColumnChunkMetaData;

use super::*;

/// Numbers that are constant, few, sparse, dense, sorted, in runs, or anything.
fn numbers(rng: &mut Rng, rows: usize) -> Vec<i64> {
    let (kind, base, bits) = (rng.u8(..7), rng.i64(..) >> rng.u32(..64), rng.u32(..64));
    let pool: Vec<i64> = (0..rng.usize(1..300)).map(|_| rng.i64(..) >> bits).collect();
    let number = |row: usize| match kind {
        0 => base,
        1 => base.wrapping_add(rng.i64(0..50)),
        2 => pool[rng.usize(..pool.len())],
        3 => base.wrapping_add(rng.i64(..) >> bits),
        4 => base.wrapping_add(row as i64 * 1000 + rng.i64(0..3)),
        5 => pool[row / 77 % pool.len()],
        _ => [i64::MIN, i64::MAX, i32::MIN.into(), i32::MAX.into(), rng.i64(..)][rng.usize(..5)],
    };
    (0..rows).map(number).collect()
}

fn column(rng: &mut Rng, rows: usize) -> ArrayRef {
    let values = numbers(rng, rows + 3);
    let (values, repeats) = (values.iter().copied(), [1, 1, 9][rng.usize(..3)]);
    let text = |n: i64| match n as usize % 4 {
        0 => "x".repeat(n as usize % 3),
        count => format!("{}{n:x}", "é€".repeat(repeats * (count - 1))),
    };
    let float = |n: i64| {
        [n as f64 / 100.0, -0.0, 0.0, f64::from_bits(n as u64)][(n as usize % 11).saturating_sub(7)]
    };
    let array: ArrayRef = match rng.u8(..11) {
        0 => Arc::new(Int64Array::from_iter_values(values)),
        1 => Arc::new(Int32Array::from_iter_values(values.map(|n| n as i32))),
        2 => Arc::new(Int8Array::from_iter_values(values.map(|n| n as i8))),
        3 => Arc::new(Date32Array::from_iter_values(values.map(|n| n as i32))),
        4 => Arc::new(TimestampMicrosecondArray::from_iter_values(values.map(|n| n >> 8))),
        5 => Arc::new(Float64Array::from_iter_values(values.map(float))),
        6 => Arc::new(Float32Array::from_iter_values(values.map(|n| float(n) as f32))),
        7 => {
            let digits = rng.u8(1..=38);
            let decimals =
                values.map(|n| i128::from(n) * i128::from(n | 1).abs() % 10i128.pow(digits.into()));
            Arc::new(
                Decimal128Array::from_iter_values(decimals)
                    .with_precision_and_scale(digits, 1)
                    .unwrap(),
            )
        }
        8 => Arc::new(BinaryArray::from_iter_values(
            values.map(|n| n.to_be_bytes().repeat(repeats)[n as usize % 9..].to_vec()),
        )),
        _ => Arc::new(StringArray::from_iter_values(values.map(text))),
    };
    with_nulls(rng, array)
}

/// Makes some of the values null, and leaves out the first three.
fn with_nulls(rng: &mut Rng, array: ArrayRef) -> ArrayRef {
    let share = [0.0, 0.0, 0.01, 0.5, 1.0][rng.usize(..5)];
    let nulls: NullBuffer = (0..array.len()).map(|_| rng.f32() >= share).collect();
    let data = array.to_data().into_builder().nulls(Some(nulls)).build().unwrap();
    make_array(data).slice(3, array.len() - 3)
}

/// Lists and structs, `depth` deep at most. A null one may still have items.
fn nested(rng: &mut Rng, rows: usize, depth: u8) -> ArrayRef {
    let array: ArrayRef = match (depth, rng.bool()) {
        (0, _) => return column(rng, rows),
        (_, true) => {
            let longest = rng.usize(..4);
            let offsets = OffsetBuffer::from_lengths((0..rows + 3).map(|_| rng.usize(..=longest)));
            let items = nested(rng, offsets[rows + 3] as usize, depth - 1);
            let item = Field::new("element", items.data_type().clone(), true);
            Arc::new(ListArray::new(item.into(), offsets, items, None))
        }
        (_, false) => {
            let children = [column(rng, rows + 3), nested(rng, rows + 3, depth - 1)];
            let field =
                |(name, child): (_, &ArrayRef)| Field::new(name, child.data_type().clone(), true);
            let fields = ["a", "b"].into_iter().zip(&children).map(field).collect();
            Arc::new(StructArray::new(fields, children.into(), None))
        }
    };
    with_nulls(rng, array)
}

fn write(parquet: &Parquet, blocks: impl IntoIterator<Item = RowGroup>) -> Bytes {
    let mut file = parquet.create().unwrap();
    let mut bytes: Vec<Bytes> =
        blocks.into_iter().map(|group| file.append(group).unwrap()).collect();
    bytes.push(file.finish().unwrap());
    bytes.concat().into()
}

fn read(parquet: &Parquet, file: Bytes) -> (RecordBatch, Vec<ColumnChunkMetaData>) {
    let is_ours = !file.windows(12).any(|bytes| bytes == b"ARROW:schema");
    let options = schema::reader_options(&parquet.stored);
    let reader = ParquetRecordBatchReaderBuilder::try_new_with_options(file, options).unwrap();
    let orders = reader.metadata().file_metadata().column_orders().unwrap();
    assert!(
        !is_ours || orders.iter().all(|order| matches!(order, ColumnOrder::TYPE_DEFINED_ORDER(_)))
    );
    let chunks =
        reader.metadata().row_groups().iter().map(|group| group.column(0).clone()).collect();
    let batches: Vec<_> = reader.build().unwrap().map(Result::unwrap).collect();
    (concat_batches(&parquet.stored, &batches).unwrap(), chunks)
}

fn format(batch: &RecordBatch, legacy: bool, compression: Compression) -> Parquet {
    let compat = legacy.then_some(Compat::LegacyHive);
    let options = FormatOptions { compat, compression: Some(compression), ..Default::default() };
    Parquet::new(&batch.schema(), &options).unwrap()
}

fn float(bound: Option<&[u8]>) -> Option<f64> {
    let narrow = bound?.try_into().map(|bytes| f32::from_le_bytes(bytes).into());
    narrow.or_else(|_| bound.unwrap().try_into().map(f64::from_le_bytes)).ok()
}

#[test]
fn random_columns_read_back_with_the_stock_writers_statistics() {
    let mut met = BTreeSet::new();
    for seed in 0..600 {
        let rng = &mut Rng::with_seed(seed);
        let rows = if seed % 60 == 0 {
            70_000
        } else {
            [1, 2, 33, 129, rng.usize(1..1500)][rng.usize(..8).min(4)]
        };
        let batch = RecordBatch::try_from_iter([("c", column(rng, rows))]).unwrap();
        let codecs = [Compression::None, Compression::Snappy, Compression::Zstd, Compression::Gzip];
        let legacy = seed % 5 == 1;
        let parquet = format(&batch, legacy, codecs[seed as usize / 5 % 4]);
        let conformed = parquet.conform(&batch).unwrap();
        let (back, chunks) = read(&parquet, write(&parquet, [parquet.encode(&conformed).unwrap()]));
        assert_eq!(back.column(0), batch.column(0), "seed {seed}");
        met.extend(chunks[0].encodings().map(|encoding| (legacy, format!("{encoding:?}"))));
        if parquet.stock[0].is_some() {
            continue;
        }

        let options = ArrowWriterOptions::new().with_parquet_schema(parquet.descriptor.clone());
        let mut stock =
            ArrowWriter::try_new_with_options(Vec::new(), parquet.stored.clone(), options).unwrap();
        stock.write(&back).unwrap();
        let (_, stock) = read(&parquet, stock.into_inner().unwrap().into());
        let [ours, stock] = [&chunks[0], &stock[0]].map(|chunk| chunk.statistics().unwrap());
        assert_eq!(ours.null_count_opt(), stock.null_count_opt(), "seed {seed}");
        assert_eq!(
            ours.nan_count_opt().unwrap_or(0),
            stock.nan_count_opt().unwrap_or(0),
            "seed {seed}"
        );
        if ours.nan_count_opt() > Some(0) {
            assert_eq!((ours.min_bytes_opt(), ours.max_bytes_opt()), (None, None), "seed {seed}");
            continue;
        }
        if batch.column(0).data_type().is_floating() {
            let [min, max] = [ours.min_bytes_opt(), ours.max_bytes_opt()].map(float);
            assert_eq!([min, max], [stock.min_bytes_opt(), stock.max_bytes_opt()].map(float));
            assert!(min.is_none_or(|min| min != 0.0 || min.is_sign_negative()), "seed {seed}");
            assert!(max.is_none_or(|max| max != 0.0 || max.is_sign_positive()), "seed {seed}");
            continue;
        }
        assert_eq!(ours.min_bytes_opt(), stock.min_bytes_opt(), "seed {seed}");
        if ours.max_is_exact() && stock.max_is_exact() {
            assert_eq!(ours.max_bytes_opt(), stock.max_bytes_opt(), "seed {seed}");
        } else {
            let bytes = cast(batch.column(0), &DataType::Binary).ok();
            let max = bytes.as_ref().and_then(|bytes| bytes.as_binary::<i32>().iter().max()?);
            assert!(ours.max_bytes_opt() >= max, "seed {seed}");
        }
    }
    let met =
        |legacy| met.iter().filter(|m| m.0 == legacy).map(|m| m.1.as_str()).collect::<Vec<_>>();
    assert_eq!(
        met(false),
        ["DELTA_BINARY_PACKED", "DELTA_BYTE_ARRAY", "PLAIN", "RLE", "RLE_DICTIONARY"]
    );
    assert_eq!(met(true), ["PLAIN", "PLAIN_DICTIONARY", "RLE"]);
}

#[test]
fn random_lists_and_structs_read_back_with_the_stock_writers_counts() {
    for seed in 0..300 {
        let rng = &mut Rng::with_seed(seed);
        let rows = if seed % 50 == 0 { 70_000 } else { rng.usize(1..400) };
        let column = nested(rng, rows, 1 + seed as u8 % 4);
        let batch = RecordBatch::try_from_iter([("c", column)]).unwrap();
        let mut parquet = format(&batch, false, Compression::Snappy);
        let conformed = parquet.conform(&batch).unwrap();
        let mut counts = Vec::new();
        assert!(parquet.stock[0].is_none());
        for _ in ["ours", "stock"] {
            let file = write(&parquet, [parquet.encode(&conformed).unwrap()]);
            let (back, chunks) = read(&parquet, file);
            assert_eq!(back.column(0), batch.column(0), "seed {seed}");
            counts.push(chunks[0].num_values());
            let field = &parquet.physical.fields()[0];
            let stock = schema::stock_writers(field, ParquetDialect::Hive, &parquet.properties);
            parquet.stock[0] = Some(stock.unwrap());
        }
        assert_eq!(counts[0], counts[1], "seed {seed}");
    }
}

#[test]
fn a_merge_keeps_every_value_and_joins_small_row_groups() {
    for legacy in [false, true] {
        let rng = &mut Rng::with_seed(7);
        let times =
            TimestampMicrosecondArray::from_iter_values((0..40_030).map(|n| (n - 15) << 40));
        let lists = times.iter().map(|time| Some([time, None]));
        let lists =
            ListArray::from_iter_primitive::<arrow::datatypes::TimestampMicrosecondType, _, _>(
                lists,
            );
        let zoned =
            cast(&times, &DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))).unwrap();
        let columns = [("t", zoned), ("l", Arc::new(lists)), ("c", column(rng, 40_030))];
        let batch = RecordBatch::try_from_iter(columns).unwrap();
        let parquet = Arc::new(format(&batch, legacy, Compression::Snappy));
        let whole = parquet.encode(&parquet.conform(&batch).unwrap()).unwrap();
        let (expected, _) = read(&parquet, write(&parquet, [whole]));
        assert_eq!(expected.column(0), batch.column(0));

        let (mut splitter, mut blocks) = (RowGroupSplitter::new(parquet.clone()), Vec::new());
        for (start, rows) in [(0, 10), (10, 10), (20, 40_000), (40_020, 4), (40_024, 6)] {
            let group =
                parquet.encode(&parquet.conform(&batch.slice(start, rows)).unwrap()).unwrap();
            blocks.extend(splitter.split(&write(&parquet, [group])).unwrap());
        }
        blocks.extend(splitter.flush().unwrap());
        let groups = blocks.into_iter().filter_map(|block| match block {
            EncodedBlock::RowGroup(group) => Some(group),
            _ => None,
        });
        let (merged, chunks) = read(&parquet, write(&parquet, groups));
        assert_eq!(merged, expected);
        assert_eq!(
            chunks.iter().map(ColumnChunkMetaData::num_values).collect::<Vec<_>>(),
            [20, 40_000, 10]
        );
    }
}
