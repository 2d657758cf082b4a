//! Reads text from memory in blocks of any size, for the fuzz targets and the property tests.

use std::sync::{Arc, LazyLock};

use arrow::array::RecordBatch;

use super::framer::Framer;
use super::raw_chunk::Part;
use super::sniffer::Sniffer;
use crate::Result;
use crate::decode::{BadRow, Block, Decoder, InputFormat, InputOptions, InputSchema, OptionalChar};

/// Cuts a file into blocks of about `size` bytes.
pub(super) fn cut(
    bytes: &[u8],
    format: InputFormat,
    options: &InputOptions,
    size: usize,
) -> Result<Vec<Part>> {
    let mut sniffer = Sniffer::new(options.clone().into(), Arc::default());
    let mut framer =
        Framer::new(Box::new(std::io::Cursor::new(bytes.to_vec())), "input".into(), Some(format));
    let mut parts = Vec::new();
    while !framer.has_ended {
        let mut block = Block::default();
        framer.cut(&mut block, None, size, &mut sniffer)?;
        parts.extend(framer.layout.clone().map(|layout| Part { block, layout }));
    }
    Ok(parts)
}

pub(super) fn learn(parts: &[Part], options: &InputOptions) -> Result<Arc<InputSchema>> {
    let mut table = InputSchema::new(options, None)?;
    for part in parts {
        table.observe(&part.layout, &part.block)?;
    }
    table.conclude()?;
    Ok(table.into())
}

pub(super) fn decode(parts: &[Part], table: &Arc<InputSchema>) -> (RecordBatch, Vec<BadRow>) {
    let (all, mut batches, mut bad_rows) = (Vec::from_iter(0..table.len()), Vec::new(), Vec::new());
    for Part { block, layout } in parts {
        let decoder = Decoder::new(table.clone(), layout.clone());
        let decoded =
            decoder.explain(block, decoder.decode(block, &all).expect("only rows can be bad")).0;
        batches.push(decoded.batch);
        bad_rows.extend(decoded.bad_rows);
    }
    (
        arrow::compute::concat_batches(&table.schema().into(), &batches).expect("one schema"),
        bad_rows,
    )
}

/// Reads any bytes as a file, and panics only on a fault of the framer or the decoder.
///
/// The first two bytes choose options, and with some of them the first line is `--schema`.
pub(crate) fn read(format: InputFormat, bytes: &[u8]) {
    static DEFAULTS: LazyLock<InputOptions> = LazyLock::new(Default::default);
    let [low, high, bytes @ ..] = bytes else { return };
    let flag = |bit: u8| u16::from_le_bytes([*low, *high]) >> bit & 1 == 1;
    let first_line = memchr::memchr(b'\n', bytes).filter(|_| flag(0));
    let (schema, bytes) = bytes.split_at(first_line.map_or(0, |end| end + 1));
    let options = InputOptions {
        schema: first_line.map(|_| String::from_utf8_lossy(schema).into()),
        no_header: flag(1),
        decimal_comma: flag(2),
        null: if flag(3) { vec!["-".into()] } else { Vec::new() },
        date_format: flag(4).then(|| if flag(10) { "epoch_ms" } else { "%d/%m/%y" }.into()),
        quote: flag(6).then_some(OptionalChar(flag(7).then_some(b'\''))),
        escape: flag(8).then_some(OptionalChar(Some(b'\\'))),
        comment: flag(9).then_some(b'#'),
        ..DEFAULTS.clone()
    };
    let sizes = [bytes.len() + 1, 1 + usize::from(high >> 3) * 8];
    let [Ok(whole), Ok(pieces)] = sizes.map(|size| cut(bytes, format, &options, size)) else {
        return;
    };
    let Ok(table) = learn(if flag(5) { &pieces[..pieces.len() / 2] } else { &whole }, &options)
    else {
        return;
    };
    InputSchema::new(&options, Some(&table.save())).expect("saved columns can be read");
    let [one, other] = [&whole, &pieces].map(|parts| {
        let (batch, bad_rows) = decode(parts, &table);
        (batch, Vec::from_iter(bad_rows.into_iter().map(|row| (row.place.line, row.place.raw))))
    });
    // Fewer lines may suggest another dialect. A cut changes which values are read in groups, too.
    let (Some(first), Some(small)) = (whole.first(), pieces.first()) else { return };
    let start = |part: &Part| part.block.spans.first().map(|span| span.start);
    if start(first) == start(small)
        && pieces.iter().chain(&whole).all(|part| part.layout == first.layout)
    {
        assert_eq!(one, other, "a cut changed the rows");
    }
}
