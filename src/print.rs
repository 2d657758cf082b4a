//! Prints results for a person or a pipe: as tables, or in a row format.

use std::io::{ErrorKind, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::util::pretty::pretty_format_batches_with_schema;
use parking_lot::{Mutex, RwLock};

use crate::format::{FormatOptions, PlainRows};
use crate::{Error, Result};

/// A table must be measured before it is printed, so a long result comes as tables of this many rows.
const TABLE_ROWS: usize = 10_000;

/// Any thread may [`prepare`](Self::prepare) rows, and the caller then shows them in order.
pub(crate) struct Printer<W> {
    format: FormatOptions,
    as_table: bool,
    /// The columns, and their row format unless they are printed as a table.
    columns: RwLock<Option<(SchemaRef, Option<PlainRows>)>>,
    page: Mutex<PrintPage<W>>,
    /// Not under the lock, which a write to a full pipe holds.
    is_closed: AtomicBool,
}

struct PrintPage<W> {
    out: W,
    /// Rows of the next table.
    table: Vec<RecordBatch>,
    has_header: bool,
}

/// Rows that are ready to be shown.
pub(crate) enum Formatted {
    Lines(Vec<u8>),
    Table(RecordBatch),
}

impl<W: Write> Printer<W> {
    pub fn new(out: W, format: FormatOptions, as_table: bool) -> Self {
        let page = PrintPage { out, table: Vec::new(), has_header: false };
        Self {
            format,
            as_table,
            columns: RwLock::default(),
            page: Mutex::new(page),
            is_closed: false.into(),
        }
    }

    /// Starts a table, or lines, with these columns.
    pub fn set_schema(&self, schema: &SchemaRef) -> Result<()> {
        if !schema.fields().is_empty() {
            self.flush()?;
            let lines =
                if self.as_table { None } else { Some(PlainRows::new(&self.format, schema)?) };
            *self.columns.write() = Some((schema.clone(), lines));
            self.page.lock().has_header = false;
        }
        Ok(())
    }

    /// Whether the reader has closed the pipe, as `head` does. That is no error.
    pub fn is_closed(&self) -> bool {
        self.is_closed.load(Ordering::Relaxed)
    }

    /// Formats rows, and changes nothing. Columns after those of the schema are left out.
    pub fn prepare(&self, batch: &RecordBatch) -> Result<Option<Formatted>> {
        let Some((schema, lines)) = &*self.columns.read() else { return Ok(None) };
        let batch = batch.project(&Vec::from_iter(0..schema.fields().len()))?;
        Ok(match lines {
            _ if batch.num_rows() == 0 => None,
            Some(lines) => Some(Formatted::Lines(lines.rows(&batch)?)),
            None => Some(Formatted::Table(batch)),
        })
    }

    pub fn show(&self, rows: Formatted) -> Result<()> {
        let page = &mut *self.page.lock();
        match rows {
            Formatted::Lines(lines) => {
                self.print_waiting(page)?;
                self.print(page, &lines)?;
            }
            Formatted::Table(batch) => {
                page.table.push(batch);
                if page.table.iter().map(RecordBatch::num_rows).sum::<usize>() >= TABLE_ROWS {
                    self.print_waiting(page)?;
                }
            }
        }
        Ok(())
    }

    /// Prints the rows that wait for a table.
    pub fn flush(&self) -> Result<()> {
        let page = &mut *self.page.lock();
        if page.table.is_empty() { Ok(()) } else { self.print_waiting(page) }
    }

    /// Ends the result. One with no rows still shows its columns.
    pub fn finish(&self) -> Result<()> {
        self.flush()?;
        let page = &mut *self.page.lock();
        if page.has_header { Ok(()) } else { self.print_waiting(page) }
    }

    fn print_waiting(&self, page: &mut PrintPage<W>) -> Result<()> {
        let had_header = std::mem::replace(&mut page.has_header, true);
        match &*self.columns.read() {
            Some((schema, None)) => {
                let rows = std::mem::take(&mut page.table);
                let table = pretty_format_batches_with_schema(schema.clone(), &rows)?;
                self.print(page, format!("{table}\n").as_bytes())
            }
            Some((_, Some(lines))) if !had_header => self.print(page, &lines.header()),
            _ => Ok(()),
        }
    }

    fn print(&self, page: &mut PrintPage<W>, bytes: &[u8]) -> Result<()> {
        match page.out.write_all(bytes).and_then(|()| page.out.flush()) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => {
                self.is_closed.store(true, Ordering::Relaxed);
                Ok(())
            }
            written => written.map_err(|error| Error::from(error).context("printing the rows")),
        }
    }
}
