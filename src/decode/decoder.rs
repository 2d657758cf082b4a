//! Decodes a block of text into a batch and its bad rows.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, Int64Array, RecordBatch, RecordBatchOptions, StringArray, UInt32Array,
};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};

use super::block::Block;
use super::json::objects::{Refusal, Splitter};
use super::layout::Layout;
use super::schema::folders::Folders;
use super::schema::table::InputSchema;
use super::tile::{Fault, Tile};
use super::values::build::Builder;
use super::values::cells::Cells;
use super::values::mismatch;
use super::{BadRow, Decoded, InputFormat, OnNewColumn, Place, csv, json, text};
use crate::{Error, Result};

/// The columns that say where a row came from, less those whose names the data has taken.
pub(crate) fn metadata_fields(table: &InputSchema) -> Vec<Field> {
    let fields = [("_file", DataType::Utf8), ("_line", DataType::Int64)].into_iter();
    let is_free = |name: &str| table.len() > 0 && table.names.find(name.as_bytes()).is_none();
    fields
        .filter(|(name, _)| is_free(name))
        .map(|(name, kind)| Field::new(name, kind, true))
        .collect()
}

/// A table's columns, and then its [`metadata_fields`].
pub(crate) fn full_schema(table: &InputSchema) -> SchemaRef {
    let fields = table.columns.iter().map(|column| column.field());
    Arc::new(Schema::new(fields.chain(metadata_fields(table)).collect::<Vec<_>>()))
}

/// Reads records of one layout into the columns of one table.
#[derive(Debug)]
pub(crate) struct Decoder {
    table: Arc<InputSchema>,
    layout: Arc<Layout>,
    schema: SchemaRef,
    /// The field of a record that holds each column.
    fields: Vec<Option<usize>>,
    /// A field of the header that is no column, and may not be left out.
    new_column: Option<String>,
    layout_json: Arc<serde_json::Value>,
}

/// A decoded block.
pub(crate) struct DecodedBlock {
    pub batch: RecordBatch,
    /// Where each row of the batch starts in the block.
    pub starts: Vec<u32>,
    pub empty_rows: usize,
    pub(crate) faults: Vec<Fault>,
}

impl DecodedBlock {
    /// Whether a row is bad only for want of a wider type or another column.
    pub fn could_widen(&self, table: &InputSchema) -> bool {
        self.faults.iter().filter_map(|fault| fault.column.as_ref()).any(|c| table.could_widen(c))
    }
}

impl Decoder {
    pub fn new(table: Arc<InputSchema>, layout: Arc<Layout>) -> Self {
        let (mut fields, mut new_column) = (vec![None; table.len()], None);
        if layout.format == InputFormat::Json {
            fields = (0..table.len()).map(Some).collect();
        } else {
            for (field, column) in table.names.assign(&layout.columns).into_iter().enumerate() {
                match column {
                    Some(column) => fields[column] = Some(field),
                    None if table.options.on_new_column == OnNewColumn::Ignore => {}
                    None => new_column = new_column.or(Some(layout.columns[field].clone())),
                }
            }
        }
        let layout_json = Arc::new(serde_json::to_value(&*layout).unwrap_or_default());
        Self { schema: full_schema(&table), table, layout, fields, new_column, layout_json }
    }

    pub fn layout(&self) -> &Arc<Layout> {
        &self.layout
    }

    pub fn layout_json(&self) -> Arc<serde_json::Value> {
        self.layout_json.clone()
    }

    /// Decodes the columns of the [`full_schema`] that are at `projection`.
    pub fn decode(&self, block: &Block, projection: &[usize]) -> Result<DecodedBlock> {
        let (table, layout) = (&*self.table, &*self.layout);
        let (schema, policy) = (self.schema.project(projection)?, table.options.on_new_column);
        let mut builders: Vec<_> = (projection.iter())
            .map(|&index| {
                Some((Builder::new(table.columns.get(index)?, policy), self.fields[index]?))
            })
            .collect();
        let cells = Cells::new(block.buffer.padded(), layout, &table.options);
        let (mut starts, mut ranges) = (Vec::new(), Vec::new());
        let mut each = |tile: &Tile| {
            let cells = Cells { has_plain_quotes: tile.has_plain_quotes, ..cells };
            let share = (tile.starts.last().zip(tile.starts.first()))
                .filter(|_| starts.is_empty() && tile.starts.len() > 16)
                .map(|(last, first)| (last - first) as f32 / block.buffer.len() as f32);
            for (builder, field) in builders.iter_mut().flatten() {
                tile.field(*field, &mut ranges);
                builder.push(&Cells { mark: layout.mark_of(*field), ..cells }, &ranges);
                share.inspect(|share| builder.expect(1.05 / share));
            }
            starts.extend_from_slice(tile.starts);
        };
        let leftovers = match layout.format {
            InputFormat::Csv => csv::split(block, layout, &mut each),
            InputFormat::Json => {
                let mut splitter =
                    Splitter::new(&table.columns, policy == OnNewColumn::Ignore, |i| {
                        projection.contains(&i)
                    });
                let refuse = |refusal, line| mismatch::object(&cells, refusal, line);
                json::split(block, layout, (&mut splitter, table.len()), refuse, &mut each)
            }
            _ => text::split(block, layout, &mut each),
        };

        let (mut faults, mut kept) = (leftovers.faults, Vec::new());
        let mut refuse = |row: usize, column: &String, reason| {
            kept.resize(starts.len(), true);
            if std::mem::take(&mut kept[row]) {
                faults.push(Fault {
                    start: starts[row] as usize,
                    column: Some(column.clone()),
                    reason,
                });
            }
        };
        if let Some(name) = &self.new_column {
            (0..starts.len()).for_each(|row| refuse(row, name, mismatch::new_column(policy)));
        }
        let mut arrays = Vec::with_capacity(projection.len());
        for ((builder, field), &index) in builders.into_iter().zip(schema.fields()).zip(projection)
        {
            arrays.push(match builder {
                Some((builder, _)) => {
                    let (array, mismatches) = builder.finish()?;
                    mismatches
                        .into_iter()
                        .for_each(|(row, reason)| refuse(row, field.name(), reason));
                    array
                }
                None if index < table.len() => {
                    arrow::array::new_null_array(field.data_type(), starts.len())
                }
                None => self.metadata(block, &starts, field),
            });
        }
        let folders = table.folders_of(layout, block);
        if !folders.is_empty() {
            self.add_folders(block, &starts, &folders, projection, &mut arrays, &mut refuse)?;
        }
        let options = RecordBatchOptions::new().with_row_count(Some(starts.len()));
        let mut batch = RecordBatch::try_new_with_options(schema.into(), arrays, &options)?;
        if !kept.is_empty() {
            starts =
                starts.iter().zip(&kept).filter(|(_, kept)| **kept).map(|(&at, _)| at).collect();
            batch = arrow::compute::filter_record_batch(&batch, &BooleanArray::from(kept))?;
        }
        // Nested JSON is checked only as it is built, so a broken record may have shown as a type mismatch.
        for fault in faults.iter_mut().filter(|fault| cells.is_json() && fault.column.is_some()) {
            let record = self.record_at(block, fault.start);
            if let Some(flaw) = json::flaw(cells.bytes, record) {
                (fault.column, fault.reason) =
                    mismatch::object(&cells, Refusal::Malformed(flaw), record);
            }
        }
        faults.sort_by_key(|fault| fault.start);
        Ok(DecodedBlock { batch, starts, empty_rows: leftovers.empty_rows, faults })
    }

    /// Fills in the columns that the records lack, and that the folders of their spans have.
    fn add_folders(
        &self,
        block: &Block,
        starts: &[u32],
        folders: &[Folders],
        projection: &[usize],
        arrays: &mut [ArrayRef],
        refuse: &mut dyn FnMut(usize, &String, Error),
    ) -> Result<()> {
        let (table, policy) = (&*self.table, self.table.options.on_new_column);
        let spans = UInt32Array::from_iter_values(
            starts.iter().map(|&start| block.span_at(start as usize) as u32),
        );
        let rows_of = |span: usize| {
            let first_from =
                |span| spans.values().partition_point(|&other| (other as usize) < span);
            first_from(span)..first_from(span + 1)
        };
        for (span, folders) in folders.iter().enumerate().filter(|_| policy != OnNewColumn::Ignore)
        {
            if let Some(key) = table.unknown_key(folders) {
                rows_of(span).for_each(|row| refuse(row, key, mismatch::new_column(policy)));
            }
        }
        for (array, &index) in arrays.iter_mut().zip(projection) {
            let Some(column) = table.columns.get(index) else { continue };
            // Any object of JSON may have the key itself.
            let is_json = self.layout.format == InputFormat::Json;
            let may_lack = is_json || self.fields[index].is_none();
            if !may_lack || !folders.iter().any(|folders| folders.has(&column.name)) {
                continue;
            }
            let (values, mismatches) = Folders::values(folders, column, &table.options)?;
            // A folder may be only named like a key of the objects, as `day=2026-01` is.
            for (span, reason) in mismatches.into_iter().filter(|_| column.from_folder || !is_json)
            {
                let lacking = rows_of(span).filter(|&row| array.is_null(row));
                lacking.for_each(|row| refuse(row, &column.name, reason.clone()));
            }
            let values = arrow::compute::take(&values, &spans, None)?;
            *array = match array.null_count() == array.len() {
                true => values,
                false => arrow::compute::kernels::zip::zip(
                    &arrow::compute::is_null(array)?,
                    &values,
                    array,
                )?,
            };
        }
        Ok(())
    }

    /// The range of the record that starts at a position, without its line end.
    fn record_at(&self, block: &Block, start: usize) -> (usize, usize) {
        let bytes = &block.buffer.bytes()[..block.spans[block.span_at(start)].end];
        (start, self.layout.record_end(bytes, start).0)
    }

    fn metadata(&self, block: &Block, starts: &[u32], field: &Field) -> ArrayRef {
        let lines = block.lines(starts.iter().map(|&start| start as usize), self.layout.line_end());
        match field.data_type() {
            DataType::Int64 => {
                Arc::new(Int64Array::from_iter_values(lines.map(|(_, line)| line as i64)))
            }
            _ => {
                let origins: Vec<&str> =
                    lines.map(|(span, _)| &*block.spans[span].origin).collect();
                Arc::new(StringArray::from(origins))
            }
        }
    }

    /// The places of the records that start at these positions.
    pub fn places(&self, block: &Block, starts: &[usize]) -> Vec<Place> {
        let lines = block.lines(starts.iter().copied(), self.layout.line_end());
        let place = |(&start, (span, line)): (&usize, (usize, u64))| {
            let span = &block.spans[span];
            let raw = block.buffer.bytes()[start..self.record_at(block, start).1].to_vec();
            let layout = Some(self.layout_json());
            Place { origin: span.origin.clone(), line, is_offset: false, raw, layout }
        };
        starts.iter().zip(lines).map(place).collect()
    }

    /// The batch and the bad rows, and where the batch's rows start.
    pub fn explain(&self, block: &Block, rows: DecodedBlock) -> (Decoded, Vec<u32>) {
        let starts: Vec<_> = rows.faults.iter().map(|fault| fault.start).collect();
        let bad_row = |(fault, place): (Fault, Place)| {
            // In another encoding, a letter can look like a delimiter, so this comes first.
            let reason =
                if str::from_utf8(&place.raw).is_ok() { fault.reason } else { super::not_utf8() };
            BadRow { place, column: fault.column, reason }
        };
        let bad_rows =
            rows.faults.into_iter().zip(self.places(block, &starts)).map(bad_row).collect();
        (Decoded { batch: rows.batch, bad_rows }, rows.starts)
    }
}
