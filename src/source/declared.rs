//! Reads text whose columns and dialect are known beforehand, such as a table's own parts.

use std::io::Read;
use std::sync::Arc;

use arrow::array::RecordBatch;

use super::InputOptions;
use super::content::OpenedInput;
use super::framer::Framer;
use super::sniffer::Sniffer;
use crate::Result;
use crate::decode::{BLOCK_BYTES, Block, Buffer, Decoder, InputSchema};

/// The batches of one file, with the columns of `options.schema`. A column that the file lacks is null.
pub(crate) struct DeclaredReader {
    framer: Framer,
    sniffer: Sniffer,
    table: Arc<InputSchema>,
    projection: Vec<usize>,
}

impl DeclaredReader {
    /// A reader of the columns whose names are `wanted`.
    pub fn new(
        name: &str,
        bytes: impl Read + Send + 'static,
        options: &InputOptions,
        wanted: impl Fn(&str) -> bool,
    ) -> Result<Self> {
        let table = Arc::new(InputSchema::declared(options)?);
        let schema = table.schema();
        let projection = (0..table.len()).filter(|&at| wanted(schema.field(at).name())).collect();
        let content = OpenedInput::open(Box::new(bytes), options.encoding)?;
        let framer = Framer::new(content.reader, name.into(), options.input_format);
        let mut sniffer = Sniffer::new(table.options.clone(), Arc::default());
        sniffer.shape = table.shape();
        Ok(Self { framer, sniffer, table, projection })
    }

    /// The next rows. A bad row is an error.
    pub fn read(&mut self) -> Result<Option<RecordBatch>> {
        while !self.framer.has_ended {
            let mut block = Block { buffer: Buffer::recycled(), spans: Vec::new() };
            self.framer.cut(&mut block, None, BLOCK_BYTES, &mut self.sniffer)?;
            if let Some(layout) = &self.framer.layout
                && !block.spans.is_empty()
            {
                let decoder = Decoder::new(self.table.clone(), layout.clone());
                let (rows, _) = decoder.explain(&block, decoder.decode(&block, &self.projection)?);
                return match rows.bad_rows.into_iter().next() {
                    Some(row) => Err(row.into_error()),
                    None => Ok(Some(rows.batch)),
                };
            }
        }
        Ok(None)
    }
}
