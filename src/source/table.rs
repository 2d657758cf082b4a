//! A Delta or Iceberg table as an input. Its log says which files hold its rows.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use arrow::datatypes::{Fields, Schema, SchemaRef};
use serde::{Deserialize, Serialize};

use super::files::runtime;
use super::{InputOptions, Next, Progress, Source, without_keys};
use crate::checkpoint::State;
use crate::fit::{self, Missing};
use crate::format::ParquetPart;
use crate::options::Setting;
use crate::partition::directory_values;
use crate::sink::{FileSink, SinkOptions, TableDefinition, TableFile, TableFormat};
use crate::store::split;
use crate::{Error, Result};

/// The position of each table is under a key that starts with this.
const KEY: &str = "table/";
const CHUNK_BYTES: usize = 4 << 20;
/// How often a followed table is asked for new files.
const LOOK_INTERVAL: Duration = Duration::from_secs(1);

/// How many rows have been read of each file. It is absent for a file that is done.
#[derive(Default, Serialize, Deserialize)]
struct RowsRead(BTreeMap<String, Option<usize>>);

type FileBatches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

pub(super) struct TableSource {
    table: FileSink,
    follows: bool,
    definition: Option<TableDefinition>,
    schema: SchemaRef,
    read: RowsRead,
    others: State,
    waiting: VecDeque<TableFile>,
    /// The first waiting file's rows, and how many of them it has given.
    open: Option<(FileBatches, usize)>,
    progress: Progress,
    looked: Instant,
}

impl TableSource {
    /// A source for the input, if that is a table. If that cannot be told, reading it as files says why.
    pub fn detect(
        input: &str,
        options: &InputOptions,
        store_options: &[Setting],
    ) -> Result<Option<Self>> {
        let is_file = crate::store::local_path(input).is_some_and(|path| !path.is_dir());
        if is_file || input.contains(['*', '?']) {
            return Ok(None);
        }
        let settings =
            SinkOptions { store_options: store_options.to_vec(), ..SinkOptions::default() };
        // The caller may be on a runtime's thread, which cannot block on that runtime.
        let look = || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime.block_on(async { FileSink::new(input, settings.clone())?.table_format().await })
        };
        let format = std::thread::scope(|threads| threads.spawn(look).join());
        if !matches!(format, Ok(Ok(format)) if format != TableFormat::Hive) {
            return Ok(None);
        }
        if options.schema.is_some() {
            return Err(Error::bad_config(format!("{input} is a table, which has its own types"))
                .with_help("in place of --schema, use CAST in --sql"));
        }
        Ok(Some(Self {
            table: FileSink::new(input, settings)?,
            follows: options.follow,
            definition: None,
            schema: Schema::empty().into(),
            read: RowsRead::default(),
            others: State::new(),
            waiting: VecDeque::new(),
            open: None,
            progress: Progress::default(),
            looked: Instant::now(),
        }))
    }

    fn key(&self) -> String {
        format!(
            "{KEY}{}",
            crate::store::canonical_url(
                self.table.store().url(),
                &self.table.options().store_options
            )
        )
    }

    /// Finds the files that have not been read. Returns whether the columns have changed.
    fn look(&mut self) -> Result<bool> {
        let (files, definition) = runtime()?.block_on(async {
            // Read after the files, it has all of their columns.
            Ok::<_, Error>((
                self.table.logged_files().await?.unwrap_or_default(),
                self.table.table().await?,
            ))
        })?;
        self.looked = Instant::now();
        if files.iter().filter(|file| self.read.0.contains_key(&file.path)).count()
            < self.read.0.len()
        {
            return Err(Error::conflict(format!(
                "{} has been compacted or overwritten since this job read it, so its new rows cannot be told from the others",
                self.table.store()
            ))
            .with_help("read all of it again with --mode overwrite, which deletes the earlier parts"));
        }
        self.waiting =
            files.into_iter().filter(|file| self.read.0.get(&file.path) != Some(&None)).collect();
        self.progress.inputs = self
            .waiting
            .iter()
            .map(|file| format!("{}/{}", self.table.store(), file.path))
            .collect();
        self.progress.bytes_total =
            (!self.follows).then(|| self.waiting.iter().map(|file| file.bytes).sum());

        // A stream's columns keep their places.
        let mut columns =
            definition.as_ref().map(TableDefinition::all_columns).unwrap_or_default().to_vec();
        columns.sort_by_key(|field| self.schema.index_of(field.name()).unwrap_or(usize::MAX));
        let before = std::mem::replace(&mut self.schema, Arc::new(Schema::new(columns)));
        self.definition = definition;
        Ok(before != self.schema)
    }

    /// The rows of a file, with the table's columns.
    fn batches(&self, file: &TableFile, table: &TableDefinition) -> Result<FileBatches> {
        let store = self.table.store();
        let opened = runtime()?.block_on(store.open_file(&file.path))?;
        let part = ParquetPart::open(
            opened.ok_or_else(|| Error::unavailable("it was deleted"))?,
            &table.columns,
        )?;
        part.check_recodable()?;
        let keys = if table.terms.is_some() {
            Schema::empty().into()
        } else {
            table.partition_columns.clone()
        };
        let values = directory_values(split(&file.name).0, &keys, table.directory_zone())?;
        let (columns, schema) = (table.columns.clone(), self.schema.clone());
        Ok(Box::new(part.into_batches(CHUNK_BYTES).map(move |batch| {
            let batch = batch?;
            // A file may still have a column that the table has dropped.
            let is_live = |index: &usize| {
                fit::position(columns.fields(), batch.schema_ref().field(*index).name()).is_some()
            };
            let batch = batch.project(&Vec::from_iter((0..batch.num_columns()).filter(is_live)))?;
            let (mut fields, mut arrays) =
                (batch.schema_ref().fields().to_vec(), batch.columns().to_vec());
            if values.num_columns() > 0 {
                fields.extend(values.schema_ref().fields().iter().cloned());
                arrays.extend_from_slice(
                    take_record_batch(&values, &UInt32Array::from(vec![0; batch.num_rows()]))?
                        .columns(),
                );
            }
            let rows =
                arrow::array::RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
            let all = RecordBatch::try_new_with_options(
                Schema::new(Fields::from(fields)).into(),
                arrays,
                &rows,
            )?;
            fit::batch(&all, &schema, Missing::Null)
        })))
    }

    /// The next rows of the first waiting file. At its end there are none, and it is done.
    fn read_on(
        &mut self,
        file: &TableFile,
        table: &TableDefinition,
    ) -> Result<Option<RecordBatch>> {
        let done = self.read.0.get(&file.path).copied().flatten().unwrap_or(0);
        let (mut batches, mut given) = match self.open.take() {
            Some(open) => open,
            None => (self.batches(file, table)?, 0),
        };
        while let Some(batch) = batches.next().transpose()? {
            given += batch.num_rows();
            if given > done {
                let new = (given - done).min(batch.num_rows());
                self.read.0.insert(file.path.clone(), Some(given));
                self.open = Some((batches, given));
                return Ok(Some(batch.slice(batch.num_rows() - new, new)));
            }
        }
        self.read.0.insert(file.path.clone(), None);
        self.progress.bytes_read += file.bytes;
        self.waiting.pop_front();
        Ok(None)
    }
}

impl Source for TableSource {
    fn open(&mut self, saved: &State) -> Result<SchemaRef> {
        let damaged = |error| {
            Error::corrupt(format!("the saved position in the table cannot be read: {error}"))
        };
        let read = saved
            .get(&self.key())
            .map(|bytes| serde_json::from_slice(bytes))
            .transpose()
            .map_err(damaged)?;
        (self.read, self.others) = (read.unwrap_or_default(), saved.clone());
        (self.open, self.progress, self.schema) =
            (None, Progress::default(), Schema::empty().into());
        self.look()?;
        Ok(self.schema.clone())
    }

    fn poll(&mut self, _wait: Duration) -> Result<Next> {
        if self.follows
            && self.waiting.is_empty()
            && self.looked.elapsed() >= LOOK_INTERVAL
            && self.look()?
        {
            return Ok(Next::Schema(self.schema.clone()));
        }
        while let (Some(file), Some(table)) =
            (self.waiting.front().cloned(), self.definition.clone())
        {
            let rows = self
                .read_on(&file, &table)
                .map_err(|e| e.context(format_args!("{}/{}", self.table.store(), file.path)))?;
            if let Some(rows) = rows {
                return Ok(Next::Chunk(Box::new(rows)));
            }
        }
        Ok(if self.follows { Next::CaughtUp } else { Next::End })
    }

    fn position(&mut self) -> Result<State> {
        let mut state = self.others.clone();
        state.insert(
            self.key(),
            serde_json::to_vec(&self.read).expect("names and numbers are JSON").into(),
        );
        Ok(state)
    }

    fn rewind(&mut self, saved: &State) -> Result<State> {
        Ok(without_keys(saved, &self.key()))
    }

    fn is_bounded(&self) -> bool {
        !self.follows
    }

    fn progress(&self) -> Progress {
        self.progress.clone()
    }
}
