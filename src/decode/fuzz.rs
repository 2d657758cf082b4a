//! The way in for the fuzz targets.

use std::sync::Arc;

use super::{Block, Decoder, InputFormat, InputOptions, Table, sniff};

/// Reads any bytes as a file, and panics only on a fault of the decoder.
///
/// The first byte chooses options, and with some of them the first line is `--schema`.
pub(crate) fn read(format: InputFormat, bytes: &[u8]) {
    static DEFAULTS: std::sync::LazyLock<InputOptions> = std::sync::LazyLock::new(Default::default);
    let [flags, bytes @ ..] = bytes else { return };
    let flag = |bit: u8| flags >> bit & 1 == 1;
    let first_line = memchr::memchr(b'\n', bytes).filter(|_| flag(0));
    let (schema, bytes) = bytes.split_at(first_line.map_or(0, |end| end + 1));
    let options = InputOptions {
        schema: first_line.map(|_| String::from_utf8_lossy(schema).into()),
        no_header: flag(1),
        decimal_comma: flag(2),
        null: if flag(3) { vec!["-".into()] } else { Vec::new() },
        date_format: flag(4).then(|| "%d/%m/%y".into()),
        ..DEFAULTS.clone()
    };
    let (Ok(mut table), Ok(Some(head))) =
        (Table::new(&options, None), sniff(bytes, true, Some(format), &options))
    else {
        return;
    };
    let _ = sniff(bytes, false, Some(format), &options);
    let (layout, rows) = (Arc::new(head.layout), &bytes[head.length..]);
    let cut = layout.last_record_end(&rows[..rows.len() / 2]);
    let [whole, front, back] = [rows, &rows[..cut], &rows[cut..]].map(|rows| {
        let mut block = Block::default();
        block.push(rows, "input".into(), 1);
        block
    });
    if table.observe(&layout, if flag(5) { &front } else { &whole }).is_err() {
        return;
    }
    let _ = table.conclude();
    Table::new(&options, Some(&table.save())).expect("saved columns can be read");
    let all: Vec<_> = (0..table.len()).collect();
    let decoder = Decoder::new(Arc::new(table), layout);
    let [whole, front, back] = [whole, front, back].map(|block| {
        let rows = decoder.decode(&block, &all).expect("only rows can be bad");
        let decoded = decoder.explain(&block, rows).0;
        (decoded.batch, decoded.bad_rows.len())
    });
    if all.is_empty() {
        return;
    }
    // A cut also changes which values are read in groups, and which by the vector scan.
    let joined = arrow::compute::concat_batches(&whole.0.schema(), [&front.0, &back.0]);
    assert_eq!(whole, (joined.expect("one schema"), front.1 + back.1), "a cut changed the rows");
}
