//! An executor's share of the input: names of files in, their rows out.

use std::collections::BTreeMap;
use std::time::Duration;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchReceiverStream;
use futures::TryStreamExt;
use partwise::options::{Setting, from_pairs};
use partwise::source::{FileSource, Next, Source};
use partwise::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::Pairs;
use crate::fault::Fault;

/// How to decode any file of an input.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Read {
    pub options: Pairs,
    /// The client's position before its first row, which fixes the columns and their types.
    pub start: BTreeMap<String, Vec<u8>>,
    /// Those columns, as [`describe`] gives them.
    pub columns: String,
    pub projection: Vec<usize>,
}

/// Names and types, in a form in which they can be compared.
pub fn describe(schema: &Schema) -> String {
    let columns = schema.fields().iter().map(|field| (field.name(), field.data_type().to_string()));
    format!("{:?}", columns.collect::<Vec<_>>())
}

impl Read {
    pub fn start(
        self,
        mut files: SendableRecordBatchStream,
        schema: SchemaRef,
        store_options: Vec<Setting>,
    ) -> SendableRecordBatchStream {
        let mut rows = RecordBatchReceiverStream::builder(schema, 2);
        let (sender, runtime) = (rows.tx(), tokio::runtime::Handle::current());
        rows.spawn_blocking(move || {
            let is_wanted = |batch| sender.blocking_send(Ok(batch)).is_ok();
            while let Some(names) = runtime.block_on(files.try_next())? {
                for name in names.column(0).as_string::<i32>().iter().flatten() {
                    if !sender.is_closed() {
                        self.file(name, &store_options, is_wanted)?;
                    }
                }
            }
            Ok(())
        });
        rows.build()
    }

    /// Hands a file's batches to `is_wanted` until that returns false.
    fn file(
        &self,
        name: &str,
        store_options: &[Setting],
        is_wanted: impl Fn(RecordBatch) -> bool,
    ) -> Result<(), Fault> {
        let doubt = |error| Fault { error, doubts_columns: true };
        let other_columns = || doubt(Error::bad_input(format!("{name} has other columns")));
        let mut source =
            FileSource::new(vec![literally(name)], from_pairs(self.options.iter().cloned())?)
                .with_store_options(store_options.to_vec());
        let start = self.start.iter().map(|(key, value)| (key.clone(), value.clone().into()));
        if describe(&*source.open(&start.collect())?) != self.columns {
            return Err(other_columns());
        }
        if source.progress().inputs != [name] {
            return Err(Error::bad_input(format!("{name} is no longer one file")).into());
        }
        loop {
            let decoded = match source.poll(Duration::from_secs(1))? {
                Next::Chunk(chunk) => chunk.decode(&self.projection)?,
                Next::Pending => continue,
                Next::End => return Ok(()),
                Next::Schema(_) => return Err(other_columns()),
                _ => return Err(Error::bad_input(format!("{name} has no end")).into()),
            };
            if let Some(row) = decoded.bad_rows.into_iter().next() {
                let doubts_columns = row.column.is_some();
                return Err(Fault { error: row.into_error(), doubts_columns });
            }
            if !is_wanted(decoded.batch) {
                return Ok(());
            }
        }
    }
}

/// An input that matches only this file. On a disk, a name that exists is never taken for a glob.
fn literally(name: &str) -> String {
    let escape = |c| match c {
        '*' | '?' | '[' | '{' | '}' if name.contains("://") => format!("[{c}]"),
        _ => c.to_string(),
    };
    name.chars().map(escape).collect()
}
