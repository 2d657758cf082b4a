//! Random tables in random dialects give the right rows or an error, and never other rows.

use arrow::array::{Array, AsArray};
use arrow::datatypes::{DataType, Float64Type};
use arrow::util::display::array_value_to_string;
use fastrand::Rng;
use serde_json::{Value, json};

use super::fuzz::{cut, decode, learn};
use crate::decode::{InputFormat, InputOptions};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Quoting {
    Doubled,
    DoubledAlways,
    Backslash,
    None,
}

#[derive(Debug)]
struct RandomDialect {
    delimiter: char,
    quoting: Quoting,
    has_decimal_comma: bool,
    groups_digits: bool,
}

/// A value as it is written before any quoting, and its number if it has a fraction.
type Sample = (String, Option<f64>);

impl RandomDialect {
    fn random(rng: &mut Rng) -> Self {
        let delimiter = rng.choice([',', ';', '\t', '|', '\u{1}']).unwrap();
        let all = [Quoting::Doubled, Quoting::DoubledAlways, Quoting::Backslash, Quoting::None];
        let quoting = all[rng.usize(..if delimiter.is_control() { 4 } else { 3 })];
        Self {
            delimiter,
            quoting,
            has_decimal_comma: delimiter != ',' && rng.bool(),
            groups_digits: rng.bool(),
        }
    }

    fn number(&self, rng: &mut Rng, scale: usize) -> Sample {
        let (whole, fraction) = (rng.u32(1..5000) >> rng.u32(..4), rng.u32(..1000));
        let fraction = &format!("{fraction:03}")[..scale];
        let (mark, separator) = if self.has_decimal_comma { (',', '.') } else { ('.', ',') };
        let digits = match self.groups_digits && whole >= 1000 {
            true => format!("{}{separator}{:03}", whole / 1000, whole % 1000),
            false => whole.to_string(),
        };
        (format!("{digits}{mark}{fraction}"), format!("{whole}.{fraction}").parse().ok())
    }

    fn text(&self, rng: &mut Rng, awkward: &[&str]) -> Sample {
        let mut pieces = vec!["word"];
        pieces.extend((0..rng.usize(..3)).filter_map(|_| rng.choice(awkward)));
        rng.shuffle(&mut pieces);
        let mut text = pieces.concat();
        if self.quoting == Quoting::None {
            text.retain(|c| c != '\n' && c != self.delimiter);
            // A field with a quote at each end is quoted, for all that any reader can tell.
            if text.starts_with('"') && text.ends_with('"') {
                text.push('s');
            }
        }
        (text, None)
    }

    fn line(&self, cells: &[Sample]) -> String {
        let field = |(text, _): &Sample| match self.quoting {
            Quoting::None => text.clone(),
            Quoting::Doubled | Quoting::Backslash
                if !text.contains(['"', '\n', self.delimiter]) =>
            {
                text.clone()
            }
            Quoting::Backslash => format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"")),
            _ => format!("\"{}\"", text.replace('"', "\"\"")),
        };
        Vec::from_iter(cells.iter().map(field)).join(&self.delimiter.to_string()) + "\n"
    }
}

#[test]
fn csv_in_any_dialect_gives_the_right_rows_or_an_error() {
    let (defaults, mut readable, mut read) = (InputOptions::default(), 0, 0);
    let seeds =
        std::env::var("PARTWISE_SEEDS").map_or(3000, |count| 100 * count.parse::<u64>().unwrap());
    let mut wrong = Vec::new();
    for seed in 0..seeds {
        let rng = &mut Rng::with_seed(seed);
        let dialect = RandomDialect::random(rng);
        let awkward = [",", ";", "\t", "|", "\"", "\\", "\n", " x", "é"];
        let awkward: Vec<_> = awkward.into_iter().filter(|_| rng.u8(..3) == 0).collect();
        let kinds: Vec<_> = (0..rng.usize(1..5)).map(|_| rng.usize(..7)).collect();
        let mut row = |id: usize| {
            let cells = kinds.iter().map(|&kind| match kind {
                0 => (format!("2026-01-{:02}", rng.u8(1..29)), None),
                1..=3 => dialect.number(rng, kind),
                _ => dialect.text(rng, &awkward),
            });
            Vec::from_iter([(id.to_string(), None)].into_iter().chain(cells))
        };
        let rows: Vec<_> = (1..=[2, 3, 8, 40][seed as usize % 4]).map(&mut row).collect();
        let (has_header, is_told, has_short_row) = (rng.u8(..4) > 0, rng.bool(), rng.u8(..8) == 0);
        // With a short row between two stray quotes, a file is valid only as a quoted one.
        let has_short_row =
            has_short_row && !(dialect.quoting == Quoting::None && awkward.contains(&"\""));
        let titles =
            ["", "", "", "Report\n", "Sales of 2026\n\n", "Sales, north\n\n", "# exported today\n"];
        let mut text = String::from(if has_header { rng.choice(titles).unwrap() } else { "" });
        if has_header {
            text +=
                &dialect.line(&Vec::from_iter((0..=kinds.len()).map(|n| (format!("c{n}"), None))));
        }
        for (index, cells) in rows.iter().enumerate() {
            text += &dialect.line(&cells[..cells.len() - usize::from(has_short_row && index == 1)]);
        }

        let options = InputOptions { no_header: !has_header && is_told, ..defaults.clone() };
        // A file's first block is far longer than these files. Later ones may end anywhere.
        let size = if rows.len() > 8 { rng.usize(400..1000) } else { 1 << 16 };
        let outcome = cut(text.as_bytes(), InputFormat::Csv, &options, size)
            .and_then(|parts| Ok(decode(&parts, &learn(&parts, &options)?)));
        let is_readable = !has_short_row && (has_header || is_told);
        readable += usize::from(is_readable);
        let Some((batch, _)) = outcome.ok().filter(|(_, bad_rows)| bad_rows.is_empty()) else {
            continue;
        };
        let is_right = |row: usize, column: usize| {
            let (array, (text, number)) = (batch.column(column), &rows[row][column]);
            match array.data_type() {
                DataType::Float64 => {
                    Some(array.as_primitive::<Float64Type>().value(row)) == *number
                }
                _ => array.is_valid(row) && array_value_to_string(array, row).unwrap() == *text,
            }
        };
        let is_all_right = is_readable
            && (batch.num_rows(), batch.num_columns()) == (rows.len(), kinds.len() + 1)
            && (0..rows.len()).all(|row| (0..=kinds.len()).all(|column| is_right(row, column)));
        wrong.extend(
            (!is_all_right)
                .then(|| format!("seed {seed}, {dialect:?}, {}: {text:?}", options.no_header)),
        );
        read += 1;
    }
    assert!(wrong.is_empty(), "{} files were misread:\n{}", wrong.len(), wrong.join("\n"));
    assert!(read * 10 > readable * 9, "only {read} of {readable} files were read");
}

#[test]
fn json_in_any_framing_reads_as_serde_json_reads_it() {
    let options = InputOptions::default();
    for seed in 0..300 {
        let rng = &mut Rng::with_seed(seed);
        let mut text = || {
            String::from_iter(
                (0..4).map(|_| rng.choice(["a", "}", "{", "]", "\"", "\\", "\n", ","]).unwrap()),
            )
        };
        let objects: Vec<_> = (0..1 + seed % 20)
            .map(|n| json!({"l": [{"s": text()}, {"s": text()}], "n": n, "s": text()}))
            .collect();
        let print = if rng.bool() {
            serde_json::to_string_pretty::<Value>
        } else {
            serde_json::to_string::<Value>
        };
        let printed = Vec::from_iter(objects.iter().map(|object| print(object).unwrap()));
        let file = match rng.u8(..5) {
            0 => print(&json!(objects)).unwrap(),
            1 => format!("[\n{}\n]\n", printed.join(",\r\n")),
            2 => printed.concat(),
            3 => printed.join("\n"),
            _ => printed
                .iter()
                .map(|object| format!("{object}{}", ["", " ", "\n"][rng.usize(..3)]))
                .collect(),
        };
        let parts = cut(file.as_bytes(), InputFormat::Json, &options, rng.usize(1..400)).unwrap();
        let (batch, bad_rows) = decode(&parts, &learn(&parts, &options).unwrap());
        let mut writer = arrow::json::ArrayWriter::new(Vec::new());
        writer.write(&batch).and_then(|()| writer.finish()).unwrap();
        let found: Vec<Value> = serde_json::from_slice(&writer.into_inner()).unwrap();
        assert_eq!((found, bad_rows.len()), (objects, 0), "seed {seed}");
    }
}
