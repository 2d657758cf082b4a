//! Each kernel beside the library that it stands in for, on the values that a job gives it.

use std::hint::black_box;

use criterion::Criterion;
use partwise::arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array};
use partwise::arrow::compute::kernels::cast_utils::Parser;
use partwise::arrow::compute::{concat, concat_batches, sort_to_indices, take};
use partwise::arrow::datatypes::{Float64Type, Int64Type, TimestampMicrosecondType, ToByteSlice};
use partwise::chrono::{DateTime, NaiveDate};

use crate::dictionary::{BytesDictionary, Dictionary};
use crate::gather::{self, GatherColumn};
use crate::{digits, simd};

/// About as many values as a column of a row group or of a chunk has.
const RUN: usize = 16 << 10;

fn pair(criterion: &mut Criterion, name: &str, mut ours: impl FnMut(), mut library: impl FnMut()) {
    let mut group = criterion.benchmark_group(format!("kernel {name}"));
    group.sample_size(20);
    group.bench_function("ours", |bench| bench.iter(&mut ours));
    group.bench_function("library", |bench| bench.iter(&mut library));
}

pub fn compare(criterion: &mut Criterion, batches: &[RecordBatch]) {
    let all = concat_batches(&batches[0].schema(), batches).unwrap();
    let runs: Vec<_> = (0..all.num_rows())
        .step_by(RUN)
        .map(|start| all.slice(start, RUN.min(all.num_rows() - start)))
        .collect();
    #[cfg(target_arch = "x86_64")]
    snappy(criterion, &runs);
    snappy_words(criterion, &runs);
    parsers(criterion, &all);
    gather(criterion, &runs);
    dictionary(criterion, &runs);
    digits(criterion, &all);
}

fn integers<'a>(rows: &'a RecordBatch, name: &str) -> &'a [i64] {
    rows[name].as_primitive::<Int64Type>().values()
}

#[cfg(target_arch = "x86_64")]
fn snappy(criterion: &mut Criterion, runs: &[RecordBatch]) {
    let mut pages: Vec<Vec<u8>> = Vec::new();
    for run in runs {
        pages.push(run["url"].as_string::<i32>().iter().flatten().flat_map(str::bytes).collect());
        pages.push(run["amount"].as_primitive::<Float64Type>().values().inner().to_vec());
    }
    let mut encoder = snap::raw::Encoder::new();
    pair(
        criterion,
        "snappy",
        || pages.iter().for_each(|page| _ = black_box(crate::snappy::compress(page))),
        || pages.iter().for_each(|page| _ = black_box(encoder.compress_vec(page))),
    );
}

fn snappy_words(criterion: &mut Criterion, runs: &[RecordBatch]) {
    let pages = || runs.iter().map(|run| integers(run, "id").to_byte_slice());
    let mut encoder = snap::raw::Encoder::new();
    pair(
        criterion,
        "snappy of integers",
        || pages().for_each(|page| _ = black_box(crate::snappy_words::compress(page, 0).unwrap())),
        || pages().for_each(|page| _ = black_box(encoder.compress_vec(page))),
    );
}

/// A column as text, with the range of each value.
fn cells(column: &ArrayRef) -> (String, Vec<(u32, u32)>) {
    let text = crate::fit::cast(column, &partwise::arrow::datatypes::DataType::Utf8).unwrap();
    let text = text.as_string::<i32>();
    let ranges = text.offsets().windows(2).map(|ends| (ends[0] as u32, ends[1] as u32));
    (text.iter().flatten().collect::<String>() + &" ".repeat(64), ranges.collect())
}

fn parsers(criterion: &mut Criterion, all: &RecordBatch) {
    type Cells = (String, Vec<(u32, u32)>);
    fn ours<T: Copy + Default>(
        (text, cells): &Cells,
        parse: impl Fn(&[u8], &[(u32, u32)], &mut [T]) -> u64,
    ) {
        let mut out = [T::default(); simd::GROUP];
        for group in cells.chunks(simd::GROUP) {
            black_box((parse(text.as_bytes(), group, &mut out), &out));
        }
    }
    fn library<T: Parser>((text, cells): &Cells) {
        for &(start, end) in cells {
            black_box(T::parse(&text[start as usize..end as usize]));
        }
    }
    let [id, store, amount, at] = ["id", "store", "amount", "at"].map(|name| cells(&all[name]));
    pair(
        criterion,
        "number parsers",
        || {
            ours(&id, simd::integers);
            ours(&store, simd::integers);
            ours(&amount, |bytes, cells, out| simd::doubles(bytes, cells, out, b'.'));
            ours(&at, |bytes, cells, out| simd::times(bytes, cells, out, false));
        },
        || {
            library::<Int64Type>(&id);
            library::<Int64Type>(&store);
            library::<Float64Type>(&amount);
            library::<TimestampMicrosecondType>(&at);
        },
    );
}

/// Sorts each run by its 2,000 stores, and joins each store's slices.
fn gather(criterion: &mut Criterion, runs: &[RecordBatch]) {
    let orders: Vec<UInt32Array> =
        runs.iter().map(|run| sort_to_indices(&run["store"], None, None).unwrap()).collect();
    let mut slices = vec![Vec::new(); 2000];
    for (number, (run, order)) in runs.iter().zip(&orders).enumerate() {
        let (stores, mut start) = (integers(run, "store"), 0);
        for rows in order.values().chunk_by(|a, b| stores[*a as usize] == stores[*b as usize]) {
            slices[stores[rows[0] as usize] as usize].push((number, start..start + rows.len()));
            start += rows.len();
        }
    }
    // The sink holds text as bytes, which need no check.
    let stored = |column: &ArrayRef| match column.as_string_opt::<i32>() {
        Some(text) => std::sync::Arc::new(partwise::arrow::array::BinaryArray::from(text.clone())),
        None => column.clone(),
    };
    let columns = ["id", "at", "country", "amount", "url"]
        .map(|name| Vec::from_iter(runs.iter().map(|run| stored(&run[name]))));
    let ours = || {
        for column in &columns {
            let sort = |(run, order): (&ArrayRef, _)| {
                GatherColumn::new(gather::permute(&GatherColumn::new(run.clone()), order).unwrap())
            };
            let sorted = Vec::from_iter(column.iter().zip(&orders).map(sort));
            for store in &slices {
                let parts = store.iter().map(|(run, rows)| (&sorted[*run], rows.clone()));
                black_box(gather::join(&Vec::from_iter(parts)).unwrap());
            }
        }
    };
    let library = || {
        for column in &columns {
            let sort = |(run, order): (&ArrayRef, _)| take(run, order, None).unwrap();
            let sorted =
                Vec::from_iter(column.iter().zip(orders.iter().map(|o| o as &dyn Array)).map(sort));
            for store in &slices {
                let parts =
                    store.iter().map(|(run, rows)| sorted[*run].slice(rows.start, rows.len()));
                let parts = Vec::from_iter(parts);
                black_box(concat(&Vec::from_iter(parts.iter().map(AsRef::as_ref))).unwrap());
            }
        }
    };
    pair(criterion, "gather", ours, library);
}

fn dictionary(criterion: &mut Criterion, runs: &[RecordBatch]) {
    fn library<K: std::hash::Hash + Eq>(keys: impl Iterator<Item = K>) {
        let mut codes = foldhash::HashMap::default();
        let mut code = |key| {
            let next = codes.len() as u32;
            *codes.entry(key).or_insert(next)
        };
        black_box(Vec::from_iter(keys.map(&mut code)));
    }
    let ours = || {
        for run in runs {
            let countries = run["country"].as_string::<i32>();
            let mut dictionary = BytesDictionary::new(countries.value_data(), countries.offsets());
            dictionary.extend(countries.len());
            black_box((dictionary, Dictionary::of(integers(run, "store").iter().copied())));
        }
    };
    pair(criterion, "dictionary", ours, || {
        for run in runs {
            library(run["country"].as_string::<i32>().iter());
            library(integers(run, "store").iter().copied());
        }
    });
}

fn digits(criterion: &mut Criterion, all: &RecordBatch) {
    use std::io::Write;
    let numbers = || integers(all, "id").iter().chain(integers(all, "store"));
    let times = all["at"].as_primitive::<TimestampMicrosecondType>().values();
    let ours = || {
        let mut out = Vec::with_capacity(8 << 20);
        numbers().for_each(|number| digits::push_integer(&mut out, *number));
        for seconds in times.iter().map(|micros| micros / 1_000_000) {
            out.extend(digits::date_text(
                NaiveDate::from_epoch_days((seconds / 86_400) as i32).unwrap(),
            ));
            digits::push_time_of_day(&mut out, b' ', (seconds % 86_400) as u32, 0);
        }
        black_box(out);
    };
    pair(criterion, "digits", ours, || {
        let mut out = Vec::with_capacity(8 << 20);
        numbers().for_each(|number| out.extend(itoa::Buffer::new().format(*number).as_bytes()));
        for micros in times {
            write!(out, "{}", DateTime::from_timestamp_micros(*micros).unwrap().naive_utc())
                .unwrap();
        }
        black_box(out);
    });
}
