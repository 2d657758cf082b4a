//! Rows to directories: Hive columns, time buckets, the base path, or the user's own.

mod hive;
mod time;
#[cfg(feature = "iceberg")]
pub(crate) mod transform;
mod value;

use std::fmt::Debug;
use std::sync::Arc;

use arrow::array::{Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use chrono_tz::Tz;

pub use self::hive::{NULL_VALUE, escape, unescape};
pub use self::time::TimeBuckets;
use self::time::TimePartitioner;
#[cfg(feature = "delta")]
pub(crate) use self::value::directory_name;
#[cfg(any(feature = "tables", feature = "datafusion"))]
pub(crate) use self::value::parse_value;
pub(crate) use self::value::{directory_values, levels};
use crate::clock::Micros;
use crate::dictionary::{Codes, Dictionary};
use crate::options::column_index;
use crate::{Error, Result};

/// A batch may end in a timestamp column of this name. It gives each row's time for
/// [`TimeBuckets`] and is not stored. Without it, a row's time is when it is written.
pub const TIME_COLUMN: &str = "__partwise_time";

/// Most file systems allow no more in one part of a path.
const MAX_NAME_BYTES: usize = 255;
/// S3 allows 1,024 bytes in a key, which also holds the output's path and the part's name.
const MAX_DIRECTORY_BYTES: usize = 768;

/// Chooses directories in a way of your own. They come below any that the options ask for.
pub trait Partitioner: Debug + Send + Sync {
    /// Each row's directory, such as `eu/large`; empty for none. Use [`escape`] on users' text.
    ///
    /// The same row must always get the same directory.
    fn directories(&self, batch: &RecordBatch) -> Result<StringArray>;
}

/// Where the rows of a batch go.
#[derive(Debug)]
pub(crate) struct Routes {
    pub directories: Vec<Directory>,
    /// Each row's index in `directories`. Empty when there is only one.
    pub rows: Vec<u32>,
}

#[derive(Debug, Clone)]
pub(crate) struct Directory {
    pub path: String,
    /// The time of one of its rows, where directories go by time.
    pub time: Option<RowTime>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct RowTime {
    pub at: Micros,
    pub is_arrival: bool,
}

/// One level of directories: each row's code, and each code's name.
struct Level {
    codes: Codes,
    names: Vec<String>,
}

/// Partitions that are computed from columns which stay in the files.
trait HiddenPartitions: Debug + Send + Sync {
    /// Each, in the words of `--partition-by`.
    fn terms(&self) -> Vec<String>;

    /// The names and the types of their directories.
    fn fields(&self) -> Vec<FieldRef>;

    /// At least one level.
    fn levels(&self, batch: &RecordBatch, escapes_last_dot: bool) -> Result<Vec<Level>>;
}

/// All the ways of partitioning, bound to a schema. With none, rows go to the base path.
#[derive(Debug)]
pub(crate) struct Router {
    time: Option<TimePartitioner>,
    columns: Vec<(usize, FieldRef)>,
    custom: Option<Arc<dyn Partitioner>>,
    hidden: Option<Box<dyn HiddenPartitions>>,
    zone: Tz,
    /// The columns that stay in the files.
    stored: Vec<usize>,
    /// Whether a value's last `.` is written `%2E`, for a store that would drop it.
    pub escapes_last_dot: bool,
}

impl Router {
    pub fn new(
        schema: &Schema,
        columns: &[String],
        buckets: &TimeBuckets,
        zone: Tz,
        custom: Option<Arc<dyn Partitioner>>,
    ) -> Result<Self> {
        let bind = |name: &String| {
            let index = column_index(schema, name).map_err(|e| e.context("--partition-by"))?;
            hive::check_column(schema.field(index))?;
            Ok((index, schema.fields()[index].clone()))
        };
        let columns: Vec<_> = columns.iter().map(bind).collect::<Result<_>>()?;
        let all = 0..schema.fields().len();
        let stored: Vec<usize> = all.filter(|i| columns.iter().all(|(key, _)| key != i)).collect();
        if stored.is_empty() {
            return Err(Error::bad_config("no column is left to store in the files")
                .with_help("partition by fewer columns, or add a column with --sql"));
        }
        if stored.len() + columns.len() != schema.fields().len() {
            return Err(Error::bad_config("--partition-by names a column twice"));
        }
        let time = TimePartitioner::new(buckets, zone)?;
        // Spark would let the directory's value replace the column's.
        for name in time.iter().flat_map(TimePartitioner::columns) {
            if let Some(field) =
                schema.fields().iter().find(|f| f.name().eq_ignore_ascii_case(name))
            {
                let clash = format!("column {:?} has the name of a time partition", field.name());
                return Err(Error::bad_config(clash).with_help(
                    "rename the column with --sql, or give --partition-by-time a pattern \
                     with other names, such as 'event_day=%Y-%m-%d/event_hour=%H'",
                ));
            }
        }
        Ok(Self { time, columns, custom, hidden: None, zone, stored, escapes_last_dot: false })
    }

    /// Iceberg's way: every column is stored, and `terms` may be transforms of them.
    #[cfg_attr(not(feature = "iceberg"), expect(unused_variables, unused_mut))]
    pub fn hidden(stored: &Schema, terms: &[String]) -> Result<Self> {
        let mut router = Self::new(stored, &[], &TimeBuckets::None, Tz::UTC, None)?;
        #[cfg(feature = "iceberg")]
        router.hidden.replace(Box::new(transform::Term::parse_all(terms, stored)?));
        Ok(router)
    }

    pub fn is_hidden(&self) -> bool {
        self.hidden.is_some()
    }

    /// The hidden partitions, in the words of `--partition-by`.
    pub fn terms(&self) -> Option<Vec<String>> {
        self.hidden.as_ref().map(|hidden| hidden.terms())
    }

    /// The indices of the columns that stay in the files.
    pub fn stored(&self) -> &[usize] {
        &self.stored
    }

    /// The names of the input's columns that become directories.
    pub fn value_columns(&self) -> impl Iterator<Item = &str> {
        self.columns.iter().map(|(_, field)| field.name().as_str())
    }

    /// Refuses directories from which a table's log could not take each column's value.
    pub fn check_typed_values(&self) -> Result<()> {
        if self.time.as_ref().is_some_and(|time| !time.names_every_level()) {
            return Err(Error::bad_config(
                "in a table, each level of --partition-by-time needs a column's name",
            )
            .with_help("give day, hour, or a pattern such as 'dt=%Y-%m-%d/hour=%H'"));
        }
        let is_instant = |(_, field): &(usize, FieldRef)| {
            matches!(field.data_type(), DataType::Timestamp(_, Some(_)))
        };
        if self.zone != Tz::UTC && self.columns.iter().any(is_instant) {
            return Err(Error::bad_config(
                "a table that is partitioned by a timestamp needs --time-zone UTC",
            )
            .with_help("leave --time-zone out, or partition by a date"));
        }
        Ok(())
    }

    /// The columns that readers take from the directories, outermost first.
    pub fn partition_columns(&self) -> SchemaRef {
        let time = self.time.iter().flat_map(TimePartitioner::columns);
        let time = time.map(|name| Arc::new(Field::new(name, DataType::Utf8, true)));
        let values = self.columns.iter().map(|(_, field)| hive::partition_field(field));
        Arc::new(Schema::new(
            time.chain(values)
                .chain(self.hidden.iter().flat_map(|hidden| hidden.fields()))
                .collect::<Vec<_>>(),
        ))
    }

    /// The zone of the times in directory names, if there are any.
    pub fn zone(&self) -> Option<Tz> {
        let is_instant =
            |field: &FieldRef| matches!(field.data_type(), DataType::Timestamp(_, Some(_)));
        let has_times =
            self.time.is_some() || self.partition_columns().fields().iter().any(is_instant);
        has_times.then_some(self.zone)
    }

    /// When the time bucket that holds `time` ends.
    pub fn bucket_end(&self, time: Micros) -> Option<Micros> {
        self.time.as_ref()?.end_of(time)
    }

    /// Routes a batch that has rows. `times` is its [`TIME_COLUMN`].
    pub fn route(
        &self,
        batch: &RecordBatch,
        times: Option<&dyn Array>,
        now: Micros,
    ) -> Result<Routes> {
        let mut levels = Vec::new();
        let mut instants = None;
        if let Some(time) = &self.time {
            let found = time::instants(times, batch.num_rows(), now)?;
            levels.push(time.level(instants.insert(found))?);
        }
        for (index, field) in &self.columns {
            let (values, escapes_last_dot) = (batch.column(*index), self.escapes_last_dot);
            levels.push(hive::level(field.name(), values, self.zone, escapes_last_dot)?);
        }
        if let Some(hidden) = &self.hidden {
            levels.extend(hidden.levels(batch, self.escapes_last_dot)?);
        }
        if let Some(custom) = &self.custom {
            levels.push(custom_level(&custom.directories(batch)?, batch.num_rows())?);
        }
        let Some(Level { codes, names }) = levels.into_iter().reduce(nest) else {
            let directories = vec![Directory { path: String::new(), time: None }];
            return Ok(Routes { directories, rows: Vec::new() });
        };
        let mut directories = Vec::with_capacity(names.len());
        for (path, first) in names.into_iter().zip(&codes.firsts) {
            if path.len() > MAX_DIRECTORY_BYTES {
                return Err(too_long(&path, MAX_DIRECTORY_BYTES));
            }
            let at = instants.as_ref().map(|instants| instants[*first as usize]);
            let time = at.map(|at| RowTime { at, is_arrival: times.is_none() });
            directories.push(Directory { path, time });
        }
        let rows = if directories.len() > 1 { codes.rows } else { Vec::new() };
        Ok(Routes { directories, rows })
    }
}

fn nest(outer: Level, inner: Level) -> Level {
    let pairs = outer.codes.rows.iter().zip(&inner.codes.rows);
    let codes = Dictionary::of(pairs.map(|(a, b)| u64::from(*a) << 32 | u64::from(*b)));
    let name = |first: &u32| {
        let [outer, inner] =
            [&outer, &inner].map(|level| &level.names[level.codes.rows[*first as usize] as usize]);
        crate::store::join(outer, inner)
    };
    Level { names: codes.firsts.iter().map(name).collect(), codes }
}

fn custom_level(directories: &StringArray, rows: usize) -> Result<Level> {
    if directories.len() != rows || directories.null_count() > 0 {
        return Err(Error::bad_config("a partitioner must give each row one directory"));
    }
    let codes = hive::codes(directories)?;
    let name = |first: &u32| {
        let path = directories.value(*first as usize);
        check_directory(path).map(|()| path.to_owned())
    };
    Ok(Level { names: codes.firsts.iter().map(name).collect::<Result<_>>()?, codes })
}

/// Whether Spark and Hive skip a file or directory of this name.
pub(crate) fn is_hidden(name: &str) -> bool {
    name.starts_with(['.', '_'])
}

/// Refuses a path that would leave the output, or that readers would skip.
fn check_directory(path: &str) -> Result<()> {
    for name in path.split('/').filter(|_| !path.is_empty()) {
        if name.len() > MAX_NAME_BYTES {
            return Err(too_long(name, MAX_NAME_BYTES));
        }
        if name.is_empty() || is_hidden(name) || name.contains(|c: char| c.is_ascii_control()) {
            return Err(Error::bad_input(format!("{path:?} cannot be a partition directory"))
                .with_help(
                    "no part may be empty, start with . or _, or hold a control character",
                ));
        }
    }
    Ok(())
}

fn too_long(name: &str, limit: usize) -> Error {
    let start: String = name.chars().take(40).collect();
    let len = name.len();
    let problem =
        format!("the partition directory {start:?}... takes {len} bytes, and the limit is {limit}");
    Error::bad_input(problem)
        .with_help("partition by a shorter value, such as left(x, 50) or md5(x) in --sql")
}
