//! The decoder's own parsers against the `csv` crate, `serde_json`, `chrono` and the standard library.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use fastrand::Rng;

use super::block::PADDING;
use super::csv::scan;
use super::values::number::{DecimalMark, Number, quick_decimal, quick_float, quick_integer};
use super::values::simd;
use super::values::time;
use super::{Block, Decoder, InputFormat, InputOptions, InputSchema, Layout};

fn padded(text: &str) -> Vec<u8> {
    [text.as_bytes(), &[b'7'; PADDING]].concat()
}

fn text_of(rng: &mut Rng, alphabet: &[&str], most: usize) -> String {
    (0..rng.usize(..=most)).map(|_| alphabet[rng.usize(..alphabet.len())]).collect()
}

/// Decodes text that is cut into blocks of random sizes. Returns the batches and the bad rows' lines.
fn decode(
    text: &[u8],
    layout: &Layout,
    schema: &str,
    rng: &mut Rng,
) -> (Vec<RecordBatch>, Vec<u64>) {
    let options = InputOptions { schema: Some(schema.into()), ..InputOptions::default() };
    let mut table = InputSchema::new(&options, None).unwrap();
    table.observe(layout, &Block::default()).unwrap();
    let all: Vec<_> = (0..table.len()).collect();
    let decoder = Decoder::new(Arc::new(table), Arc::new(layout.clone()));
    let (mut batches, mut bad, mut at, mut line) = (Vec::new(), Vec::new(), 0, 1);
    let size = 1 << rng.usize(3..14);
    while at < text.len() {
        let (mut length, mut lines, mut wanted) = (0, 0, rng.usize(1..size));
        while length == 0 {
            let window = text.get(at..at + wanted);
            (length, lines) = layout.whole_records(window.unwrap_or(&text[at..]), window.is_none());
            wanted *= 2;
        }
        let mut block = Block::default();
        block.push(&text[at..at + length], "f".into(), line);
        let decoded = decoder.explain(&block, decoder.decode(&block, &all).unwrap()).0;
        bad.extend(decoded.bad_rows.iter().map(|row| row.place.line));
        batches.push(decoded.batch);
        assert_eq!(lines, super::count_lines(&text[at..at + length], layout.line_end()));
        line += lines;
        at += length;
    }
    (batches, bad)
}

fn strings(batches: &[RecordBatch]) -> Vec<Vec<String>> {
    let row = |batch: &RecordBatch, row| {
        batch.columns().iter().map(|column| column.as_string::<i32>().value(row).into()).collect()
    };
    batches.iter().flat_map(|batch| (0..batch.num_rows()).map(|index| row(batch, index))).collect()
}

fn csv_layout(width: usize, delimiter: char) -> (Layout, String) {
    let columns: Vec<_> = (0..width).map(|index| format!("c{index}")).collect();
    let schema = columns.join(" STRING, ") + " STRING";
    (Layout { columns, delimiter, ..Layout::new(InputFormat::Csv) }, schema)
}

#[test]
fn csv_reads_as_the_csv_crate_reads_it() {
    use ::csv::{QuoteStyle, ReaderBuilder, Terminator, WriterBuilder};
    for seed in 0..300 {
        let rng = &mut Rng::with_seed(seed);
        let (width, delimiter) = (rng.usize(1..12), rng.choice(b",;\t|".iter().copied()).unwrap());
        let ends = [Terminator::CRLF, Terminator::Any(b'\n'), Terminator::Any(b'\r')];
        let end = rng.usize(..3);
        let mut writer = WriterBuilder::new()
            .delimiter(delimiter)
            .terminator(ends[end])
            .quote_style(if rng.bool() { QuoteStyle::Always } else { QuoteStyle::Necessary })
            .from_writer(Vec::new());
        let alphabet = ["a", "bcdefghijk", "ö", " ", ",", ";", "\t", "\n", "\r\n", "\""];
        let alphabet = &alphabet[..rng.usize(2..=alphabet.len())];
        for row in 0..rng.usize(1..80) {
            let mut fields: Vec<_> = (0..width).map(|_| text_of(rng, alphabet, 6)).collect();
            fields[rng.usize(..width)].push_str(&row.to_string());
            writer.write_record(fields).unwrap();
        }
        let text = writer.into_inner().unwrap();
        let mut reader =
            ReaderBuilder::new().delimiter(delimiter).has_headers(false).from_reader(&*text);
        let expected: Vec<Vec<String>> = reader.deserialize().map(Result::unwrap).collect();
        let (mut layout, schema) = csv_layout(width, delimiter.into());
        layout.line_end = if end == 2 { '\r' } else { '\n' };
        let (batches, bad) = decode(&text, &layout, &schema, rng);
        assert_eq!((strings(&batches), bad), (expected, vec![]), "seed {seed}");
    }
}

#[test]
fn broken_csv_reads_the_same_however_it_is_cut() {
    for seed in 0..400 {
        let rng = &mut Rng::with_seed(seed);
        let good = ["x,y\n", "\"a\nb\",c\r\n", "1,\"\"\"\"\n"].repeat(rng.usize(..60));
        let alphabet = [&good[..], &["a", "\"", "\"\"", ",", "\n", "\r", " "]].concat();
        let text = text_of(rng, &alphabet, 300);
        let (mut layout, schema) = csv_layout(2, ',');
        layout.padded = seed % 5 == 0;
        let [one, other] = [(); 2].map(|()| decode(text.as_bytes(), &layout, &schema, rng));
        assert_eq!((strings(&one.0), one.1), (strings(&other.0), other.1), "seed {seed}");
    }
}

#[test]
fn the_vector_scan_equals_the_plain_one() {
    for seed in 0..500 {
        let rng = &mut Rng::with_seed(seed);
        let text = text_of(
            rng,
            &["ab", ",", ",", "\n", "\r\n", ",\"x,\n\"\"\",", "\"", "é"][..6 + seed as usize % 3],
            200,
        );
        let (bytes, range, dialect) =
            (padded(&text), (0, text.len()), csv_layout(1, ',').0.dialect());
        let (mut vector, mut plain) = (Vec::new(), Vec::new());
        let found = scan::scan(&bytes, range, dialect, &mut vector);
        assert_eq!(found, scan::scan_plain(&bytes, range, dialect, &mut plain), "seed {seed}");
        assert_eq!(vector[..found.separators], plain[..found.separators], "seed {seed}");
    }
}

#[test]
fn a_census_counts_what_a_loop_counts() {
    let rng = &mut Rng::with_seed(4);
    for round in 0..300 {
        let mut bytes = text_of(rng, &["\n", "ab"][..1 + round % 2], 10_000).into_bytes();
        if rng.bool() {
            bytes.insert(rng.usize(..=bytes.len()), b'"');
        }
        let lines = bytes.iter().filter(|byte| **byte == b'\n').count() as u64;
        assert_eq!(scan::census(&bytes, b'\n'), (lines, bytes.contains(&b'"')));
    }
}

#[test]
fn numbers_read_as_the_standard_parsers_read_them() {
    let rng = &mut Rng::with_seed(1);
    let alphabet =
        ["0", "1", "2", "3", "4", "5", "6", "7", "8", "9", "12", "987", ".", "-", "e", "/"];
    for round in 0..60_000 {
        let text = match round % 4 {
            0 => (rng.i64(..) >> rng.u32(..64)).to_string(),
            1 => (rng.f64() * 10_f64.powi(rng.i32(-3..12))).to_string(),
            2 => format!("{:.*}", rng.usize(..7), (rng.f64() - 0.5) * 10_f64.powi(rng.i32(0..8))),
            _ => text_of(rng, &alphabet, 14),
        };
        let (bytes, number) = (padded(&text), Number::parse(&text, DecimalMark::Plain));
        let (integer, float) =
            (quick_integer(&bytes, 0, text.len()), quick_float(&bytes, 0, text.len(), b'.'));
        assert!(integer.is_none() || integer == text.parse().ok(), "{text}");
        assert!(round % 4 != 0 || integer.is_some(), "{text}");
        let exact = number.as_ref().and_then(Number::exact_float).map(f64::to_bits);
        assert!(exact.is_none() || exact == text.parse().ok().map(f64::to_bits), "{text}");
        assert!(float.is_none() || float.map(f64::to_bits) == exact, "{text}");
        assert!(matches!(round % 4, 0 | 3) || exact.is_some(), "{text}");
        let decimal = quick_decimal(&bytes, (0, text.len()), b'.', 6);
        assert!(decimal.is_none() || decimal == number.and_then(|n| n.scaled(6)), "{text}");
    }
}

/// Shows `together` groups of values that `make` gives, some with one byte changed, and compares
/// what it reads with what `alone` does. Returns the share of the unchanged ones that it read.
fn share_read_together<T: Default + Copy + std::fmt::Debug>(
    make: impl Fn(&mut Rng) -> String,
    together: impl Fn(&[u8], &[(u32, u32)], &mut [T]) -> u64,
    alone: impl Fn(&[u8], usize, usize) -> Option<T>,
) -> f64 {
    let (rng, mut read, mut whole) = (&mut Rng::with_seed(3), 0, 0);
    for _ in 0..600 {
        let (mut bytes, mut cells, mut changed) = (Vec::new(), Vec::new(), 0_u64);
        for index in 0..simd::GROUP {
            let mut text = make(rng).into_bytes();
            if rng.bool() {
                let byte = rng.choice(*b"0019-+.,:/ TZe\0\xb0").unwrap();
                match (rng.usize(..text.len()), rng.u8(..4)) {
                    (at, 0) => text.truncate(at),
                    (at, 1) => text.insert(at + rng.usize(..2), byte),
                    (at, _) => text[at] = byte,
                }
                changed |= 1 << index;
            }
            cells.push((bytes.len() as u32, (bytes.len() + text.len()) as u32));
            bytes.extend(text);
        }
        bytes.extend([b'7'; PADDING]);
        let mut out = [T::default(); simd::GROUP];
        let done = together(&bytes, &cells, &mut out);
        for (index, &(start, end)) in cells.iter().enumerate() {
            let (start, end) = (start as usize, end as usize);
            let expected =
                if done >> index & 1 == 1 { alone(&bytes, start, end) } else { Some(T::default()) };
            // As text, so that the two zeros differ.
            let text = String::from_utf8_lossy(&bytes[start..end]);
            assert_eq!(format!("{:?}", Some(out[index])), format!("{expected:?}"), "{text:?}");
        }
        (read, whole) = (read + (done & !changed).count_ones(), whole + changed.count_zeros());
    }
    f64::from(read) / f64::from(whole)
}

#[test]
fn values_read_four_at_once_equal_those_read_alone() {
    let whole = |rng: &mut Rng| (rng.i32(-9_999_999..100_000_000) >> rng.u32(..28)).to_string();
    let mut shares = vec![share_read_together(whole, simd::integers, quick_integer)];
    for mark in *b".," {
        let number = |rng: &mut Rng| {
            let value = (rng.f64() - 0.3) * 10_f64.powi(rng.i32(0..7));
            let text: String = format!("{value:.*}", rng.usize(..7)).chars().take(8).collect();
            text.replace('.', &char::from(mark).to_string())
        };
        shares.push(share_read_together(
            number,
            |bytes, cells, out| simd::doubles(bytes, cells, out, mark),
            |bytes, start, end| quick_float(bytes, start, end, mark),
        ));
    }
    let date = |rng: &mut Rng| {
        let date = chrono::NaiveDate::from_epoch_days(rng.i32(-719_528..2_932_897)).unwrap();
        date.to_string()
    };
    shares.push(share_read_together(date, simd::dates, |bytes, start, end| {
        time::quick_date(bytes, start).filter(|_| end - start == 10)
    }));
    for utc in [false, true] {
        let time = |rng: &mut Rng| {
            let (hour, minute, second) = (rng.u8(..24), rng.u8(..60), rng.u8(..60));
            let fraction = format!(".{:06}", rng.u32(..1_000_000));
            let (fraction, gap) =
                (&fraction[..[0, 2, 3, 4, 7][rng.usize(..5)]], [' ', 'T'][rng.usize(..2)]);
            let zone = if utc { "Z" } else { "" };
            format!("{}{gap}{hour:02}:{minute:02}:{second:02}{fraction}{zone}", date(rng))
        };
        shares.push(share_read_together(
            time,
            |bytes, cells, out| simd::times(bytes, cells, out, utc),
            |bytes, start, end| {
                time::quick_moment(bytes, start, end).filter(|m| m.has_offset == utc)?.ticks(false)
            },
        ));
    }
    #[cfg(target_arch = "x86_64")]
    if crate::vector::has_avx2() {
        return assert!(shares.iter().all(|share| *share > 0.99), "{shares:?}");
    }
    assert!(shares.iter().all(|share| *share == 0.0), "{shares:?}");
}

#[test]
fn a_number_that_a_double_would_change_is_not_one() {
    for text in
        ["9007199254740993", "0.12345678901234567891", "1234567890123456.78", "1e999", "1e-999"]
    {
        assert_eq!(Number::parse(text, DecimalMark::Plain).unwrap().exact_float(), None, "{text}");
        assert_eq!(quick_float(&padded(text), 0, text.len(), b'.'), None, "{text}");
    }
}

#[test]
fn times_read_as_chrono_reads_them() {
    let rng = &mut Rng::with_seed(2);
    for _ in 0..30_000 {
        let (year, month, day) = (rng.u32(..10_000), rng.u32(..14), rng.u32(..33));
        let (hour, minute, second) = (rng.u32(..25), rng.u32(..61), rng.u32(..60));
        let fraction =
            &format!(".{:09}", rng.u32(..1_000_000_000))[..[0, 2, 4, 7, 10][rng.usize(..5)]];
        let zone = ["Z", "+05:30", "-08:00"][rng.usize(..3)];
        let text = format!(
            "{year:04}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}{fraction}{zone}"
        );
        let expected = chrono::DateTime::parse_from_rfc3339(&text).ok();
        let expected = expected.map(|time| (time.timestamp(), time.timestamp_subsec_nanos()));
        for found in
            [time::quick_moment(&padded(&text), 0, text.len()), time::parse(&text, None, None)]
        {
            assert_eq!(found.map(|moment| (moment.seconds, moment.nanos)), expected, "{text}");
        }
    }
}

#[test]
fn json_reads_as_serde_json_reads_it() {
    use serde_json::{Value, json};
    let schema = "n BIGINT, a_key_that_is_quite_long STRING, l ARRAY<STRUCT<x DOUBLE, t ARRAY<STRING>>>, b BOOLEAN";
    for seed in 0..200 {
        let rng = &mut Rng::with_seed(seed);
        let alphabet = ["a", "sixteen letters, or more", "é😀", "}", "\"", "\\", "\n"];
        let alphabet = &alphabet[..rng.usize(2..=alphabet.len())];
        let (mut text, mut expected, mut broken) = (String::new(), Vec::new(), Vec::new());
        for line in 1..rng.u64(2..40) {
            let list: Vec<_> = (0..rng.usize(..3))
                .map(|_| json!({"x": f64::from(rng.i16(..)) / 4.0, "t": [text_of(rng, alphabet, 3)]}))
                .collect();
            let mut members = vec![
                ("n", json!(rng.i64(..))),
                ("a_key_that_is_quite_long", json!(text_of(rng, alphabet, 6))),
                ("l", json!(list)),
                ("b", json!(rng.bool())),
            ];
            rng.shuffle(&mut members);
            members.truncate(rng.usize(1..=4));
            let space = if rng.bool() { " " } else { "" };
            let members: Vec<_> = members
                .iter()
                .map(|(key, value)| format!("{key:?}{space}:{space}{value}"))
                .collect();
            let mut object = format!("{{{}}}", members.join(&format!(",{space}")));
            if rng.u8(..8) == 0 {
                object.truncate(object.ceil_char_boundary(rng.usize(1..object.len())));
            }
            // Damage inside the list, whose end is at first only looked for.
            if let Some(at) = object.find(r#""x":"#).filter(|_| rng.u8(..4) == 0) {
                let with = [r#""x""#, r#""x"::"#, r#"x:"#, r#""x":]"#, r#""x":[}"#, r#"}{"x":"#];
                object.replace_range(at..at + 4, with[rng.usize(..with.len())]);
            }
            match serde_json::from_str::<Value>(&object) {
                Ok(value) => expected.push(value),
                Err(_) => broken.push(line),
            }
            text += &(object + "\n");
        }
        let (batches, bad) = decode(text.as_bytes(), &Layout::new(InputFormat::Json), schema, rng);
        let mut writer = arrow::json::ArrayWriter::new(Vec::new());
        writer.write_batches(&batches.iter().collect::<Vec<_>>()).unwrap();
        writer.finish().unwrap();
        let found: Vec<Value> = serde_json::from_slice(&writer.into_inner()).unwrap();
        assert_eq!((found, bad), (expected, broken), "seed {seed}");
    }
}

#[test]
fn columns_that_format_1_saved_gain_none_from_folders() {
    let saved = br#"{"columns":[{"name":"v","type":"text"}],"fixed":1}"#;
    for (folder_columns, count) in [(None, 1), (Some(true), 2)] {
        let options = InputOptions { folder_columns, ..InputOptions::default() };
        let saved_again = InputSchema::new(&options, Some(saved)).unwrap().save();
        let mut table = InputSchema::new(&InputOptions::default(), Some(&saved_again)).unwrap();
        table.observe_folders("in/k=a/x.csv", 1).unwrap();
        assert_eq!(table.len(), count);
    }
}
