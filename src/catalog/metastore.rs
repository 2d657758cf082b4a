//! Tables and partitions in a Hive metastore.
//!
//! Fields go by the numbers that `hive_metastore.thrift` gives them.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::time::timeout;

use super::hive::{HiveColumn, HiveTable, TableName};
use super::thrift::{self, Reply, Value};
use super::{Storage, TableLayout};
use crate::{Error, Result};

const DEFAULT_PORT: u16 = 9083;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const CALL_TIMEOUT: Duration = Duration::from_secs(60);
const PARTITIONS_PER_CALL: usize = 100;

const TABLE_STORAGE: i16 = 7;
const TABLE_PARTITION_KEYS: i16 = 8;
const STORAGE_COLUMNS: i16 = 1;
const STORAGE_LOCATION: i16 = 2;
const COLUMN_NAME: i16 = 1;
const COLUMN_TYPE: i16 = 2;

/// One table in a Hive metastore that speaks plain Thrift, without Kerberos or TLS.
#[derive(Debug, Clone)]
pub struct Metastore {
    addresses: Vec<String>,
    database: String,
    table: String,
    changes_types: bool,
}

impl Metastore {
    /// Checks the names, and does not connect yet.
    ///
    /// `url` is `thrift://HOST:PORT`, or several with commas between them, which are tried in turn.
    /// `table` is `DB.NAME`, or a `NAME` in the database `default`.
    pub fn new(url: &str, table: &str) -> Result<Self> {
        let addresses = url.split(',').map(address).collect::<Option<_>>().ok_or_else(|| {
            Error::bad_config("the metastore's address is not of the form thrift://HOST:PORT")
        })?;
        let name = TableName::parse(table)?;
        let database = name.database.as_deref().unwrap_or("default").to_lowercase();
        if !database
            .chars()
            .chain(name.table.chars())
            .all(|c| c.is_ascii_alphanumeric() || c == '_')
        {
            return Err(Error::bad_config(format!("a metastore refuses the name {table:?}"))
                .with_help("use letters, digits and _"));
        }
        Ok(Self { addresses, database, table: name.table.to_lowercase(), changes_types: false })
    }

    /// Whether a column that the table has in another type gets the output's. Else that is an error.
    pub(crate) fn with_type_changes(self, changes_types: bool) -> Self {
        Self { changes_types, ..self }
    }

    /// Adds whatever the metastore lacks of the table, its columns and these partitions.
    ///
    /// `directories` are as they stand under the output, such as `a=1/b=x%2Fy`. Doing this twice is
    /// harmless. An outage is [`Unavailable`](crate::ErrorKind::Unavailable), and a table of this
    /// name that describes something else is a [`Conflict`](crate::ErrorKind::Conflict).
    pub async fn register(&self, layout: &TableLayout, directories: &[String]) -> Result<()> {
        let register = async {
            let wanted = self.describe(layout)?;
            let mut stream = self.connect().await?;
            let found = self.find_or_create(&mut stream, &wanted).await?;
            let storage = self.add_columns(&mut stream, found, &wanted, layout).await?;
            self.add_partitions(&mut stream, &storage, layout, directories).await
        };
        register.await.map_err(|error| {
            let (table, at) = (&self.table, self.addresses.join(","));
            error.context(format_args!("table {}.{table} in the metastore at {at}", self.database))
        })
    }

    async fn connect(&self) -> Result<TcpStream> {
        let mut reason = String::new();
        for address in &self.addresses {
            match timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await {
                Ok(Ok(stream)) => return Ok(stream),
                Ok(Err(error)) => reason = error.to_string(),
                Err(_) => reason = "no answer".into(),
            }
        }
        Err(outage(format!("cannot connect: {reason}")))
    }

    /// The `Table` that this output should have.
    fn describe(&self, layout: &TableLayout) -> Result<Value> {
        let mut table = HiveTable::of(layout)?;
        // Without this the metastore takes the table for its own, and `DROP` deletes the parts.
        table.properties.push(("EXTERNAL", "TRUE".into()));
        let serde = Value::record([
            (2, Value::text(table.serde)),
            (3, Value::properties(&table.serde_properties)),
        ]);
        let storage = Value::record([
            (STORAGE_COLUMNS, field_schemas(&table.columns)?),
            (STORAGE_LOCATION, Value::text(&layout.location)),
            (3, Value::text(table.input_format)),
            (4, Value::text(table.output_format)),
            (6, Value::int(-1)), // buckets
            (7, serde),
            (10, Value::properties(&[])),
        ]);
        Ok(Value::record([
            (1, Value::text(&self.table)),
            (2, Value::text(&self.database)),
            (3, Value::text(&std::env::var("USER").unwrap_or_else(|_| "partwise".into()))),
            (TABLE_STORAGE, storage),
            (TABLE_PARTITION_KEYS, field_schemas(&table.partition_columns)?),
            (9, Value::properties(&table.properties)),
            (12, Value::text("EXTERNAL_TABLE")),
        ]))
    }

    fn names(&self) -> Vec<Value> {
        vec![Value::text(&self.database), Value::text(&self.table)]
    }

    async fn find(&self, stream: &mut TcpStream) -> Result<Option<Value>> {
        const NO_SUCH_OBJECT: i16 = 2;
        // Hive 4 has only the first of these methods, and Hive before 2.3 only the second.
        let request = vec![Value::record((1..).zip(self.names()))];
        let reply = match call(stream, "get_table_req", request).await? {
            Reply::UnknownMethod => call(stream, "get_table", self.names()).await?,
            Reply::Returned(Some(result)) => Reply::Returned(result.field(1).cloned()),
            other => other,
        };
        match reply {
            Reply::Threw(NO_SUCH_OBJECT, _) => Ok(None),
            reply => returned(reply, 1),
        }
    }

    async fn find_or_create(&self, stream: &mut TcpStream, wanted: &Value) -> Result<Value> {
        if let Some(found) = self.find(stream).await? {
            return Ok(found);
        }
        let created = returned(call(stream, "create_table", vec![wanted.clone()]).await?, 3);
        // Another job may have won the race, so what counts is whether the table is there now.
        match (self.find(stream).await?, created) {
            (Some(found), _) => Ok(found),
            (None, Err(error)) if error.is_transient() => Err(error),
            (None, Err(error)) => Err(error.context("cannot create it").with_help(format!(
                "if its database is missing, run CREATE DATABASE {}",
                self.database
            ))),
            (None, Ok(_)) => Err(outage("it was dropped as soon as it was created".into())),
        }
    }

    /// Checks that the table is this output's, and returns its `StorageDescriptor`, up to date.
    async fn add_columns(
        &self,
        stream: &mut TcpStream,
        found: Value,
        wanted: &Value,
        layout: &TableLayout,
    ) -> Result<Value> {
        let storage = storage_of(&found).clone();
        let columns = merged_columns(&found, wanted, layout, self.changes_types);
        let columns = columns.map_err(|difference| {
            Error::conflict(difference).with_help(
                "give another --table, or drop this one (an external table's files stay)",
            )
        })?;
        let Some(columns) = columns else { return Ok(storage) };
        let storage = storage.with(STORAGE_COLUMNS, Value::records(columns));
        // The change cascades, because later parts of the old partitions have the columns too.
        let change = vec![found.with(TABLE_STORAGE, storage.clone()), Value::bool(true)];
        let arguments = [self.names(), change].concat();
        returned(call(stream, "alter_table_with_cascade", arguments).await?, 2)?;
        Ok(storage)
    }

    async fn add_partitions(
        &self,
        stream: &mut TcpStream,
        storage: &Value,
        layout: &TableLayout,
        directories: &[String],
    ) -> Result<()> {
        if layout.partition_columns.fields().is_empty() {
            return Ok(());
        }
        // A request that names a partition twice is refused.
        let directories = directories.iter().map(|directory| directory.trim_matches('/'));
        let directories = Vec::from_iter(BTreeSet::from_iter(directories));
        let root = storage.text_at(STORAGE_LOCATION).trim_end_matches('/');
        let partition = |directory: &&str| {
            let location = Value::text(&format!("{root}/{directory}"));
            Ok(Value::record([
                (1, Value::texts(&partition_values(directory, layout)?)),
                (2, Value::text(&self.database)),
                (3, Value::text(&self.table)),
                (6, storage.clone().with(STORAGE_LOCATION, location)),
                (7, Value::properties(&[])),
            ]))
        };
        for batch in directories.chunks(PARTITIONS_PER_CALL) {
            let partitions = Value::records(batch.iter().map(partition).collect::<Result<_>>()?);
            let request = Value::record((1..).zip(self.names()))
                .with(3, partitions)
                .with(4, Value::bool(true)) // if they do not exist
                .with(5, Value::bool(false)); // do not send them back
            match call(stream, "add_partitions_req", vec![request]).await? {
                // Another job added one between the server's check and its insert.
                Reply::Threw(2, message) => return Err(outage(message)),
                reply => returned(reply, 3)?,
            };
        }
        Ok(())
    }
}

fn address(url: &str) -> Option<String> {
    let rest = url.trim().strip_prefix("thrift://").unwrap_or(url.trim());
    let url = url::Url::parse(&format!("thrift://{rest}")).ok()?;
    let is_bare = url.authority() == rest.trim_end_matches('/') && !rest.contains('@');
    is_bare.then_some(format!("{}:{}", url.host_str()?, url.port().unwrap_or(DEFAULT_PORT)))
}

async fn call(stream: &mut TcpStream, method: &str, arguments: Vec<Value>) -> Result<Reply> {
    match timeout(CALL_TIMEOUT, thrift::call(stream, method, arguments)).await {
        Ok(reply) => reply.map_err(|error| outage(error.to_string())),
        Err(_) => Err(outage(format!("no answer in {} s", CALL_TIMEOUT.as_secs()))),
    }
}

/// A method's value. `meta_exception` is the number under which it reports trouble of its own.
fn returned(reply: Reply, meta_exception: i16) -> Result<Option<Value>> {
    match reply {
        Reply::Returned(value) => Ok(value),
        Reply::Threw(number, message) if number != meta_exception => Err(Error::conflict(message)),
        Reply::Threw(_, message) | Reply::Failed(message) => Err(outage(message)),
        Reply::UnknownMethod => Err(Error::bad_config("this server is not a Hive metastore")),
    }
}

fn outage(reason: String) -> Error {
    Error::unavailable(reason)
        .with_help("the parts are safe; the same command registers them once the metastore answers")
}

fn field_schemas(columns: &[HiveColumn]) -> Result<Value> {
    // The metastore's type strings have no quotes.
    fn bare(name: &str) -> Result<String> {
        if name.is_empty() || !name.chars().all(|c| c.is_alphanumeric() || "_ ".contains(c)) {
            return Err(Error::bad_config(format!("Hive refuses a nested field named {name:?}"))
                .with_help("rename it in --sql, with letters, digits and _"));
        }
        Ok(name.to_lowercase())
    }
    let field = |column: &HiveColumn| {
        Ok(Value::record([
            (COLUMN_NAME, Value::text(&column.name.to_lowercase())),
            (COLUMN_TYPE, Value::text(&column.kind.format(bare)?)),
        ]))
    };
    Ok(Value::records(columns.iter().map(field).collect::<Result<_>>()?))
}

fn storage_of(table: &Value) -> &Value {
    static NONE: Value = Value::Struct(thrift::ThriftFields::new());
    table.field(TABLE_STORAGE).unwrap_or(&NONE)
}

/// The columns that `found` must get, unless it has them; or how else it differs from `wanted`.
fn merged_columns(
    found: &Value,
    wanted: &Value,
    layout: &TableLayout,
    changes_types: bool,
) -> Result<Option<Vec<Value>>, String> {
    let name = |column: &Value| column.text_at(COLUMN_NAME).to_lowercase();
    let keys =
        |table: &Value| Vec::from_iter(table.items_at(TABLE_PARTITION_KEYS).iter().map(name));
    let (theirs, ours) = (storage_of(found), storage_of(wanted));
    let location = theirs.text_at(STORAGE_LOCATION);
    if place(location) != place(&layout.location) {
        return Err(format!("it lies at {location:?}, not at {:?}", layout.location));
    }
    if keys(found) != keys(wanted) {
        return Err(format!("it is partitioned by {:?}, not by {:?}", keys(found), keys(wanted)));
    }
    let input_format = theirs.text_at(3);
    if input_format.to_lowercase().contains("parquet") != (layout.storage == Storage::Parquet) {
        return Err(format!("it is read with {input_format}, which does not fit these parts"));
    }
    let is_positional = matches!(layout.storage, Storage::Csv { .. });
    let theirs = theirs.items_at(STORAGE_COLUMNS);
    let (mut columns, mut has_changed) = (theirs.to_vec(), false);
    for (index, column) in ours.items_at(STORAGE_COLUMNS).iter().enumerate() {
        let place = match is_positional {
            true => (index < theirs.len()).then_some(index),
            false => theirs.iter().position(|known| name(known) == name(column)),
        };
        let format = |column: &Value| format!("{} {}", name(column), column.text_at(COLUMN_TYPE));
        match place.map(|at| (at, &theirs[at])) {
            None => columns.push(column.clone()),
            Some((_, known)) if format(known).to_lowercase() == format(column) => continue,
            Some((at, known)) if changes_types && name(known) == name(column) => {
                columns[at] =
                    known.clone().with(COLUMN_TYPE, Value::text(column.text_at(COLUMN_TYPE)));
            }
            Some((_, known)) => {
                return Err(format!("it has {:?} for {:?}", format(known), format(column)));
            }
        }
        has_changed = true;
    }
    Ok(has_changed.then_some(columns))
}

/// A location without what the metastore respells: `file:///` becomes `file:/`, `s3` may be `s3a`,
/// and a NameNode has many names.
fn place(location: &str) -> &str {
    let (scheme, rest) = location.split_once(':').unwrap_or(("", location));
    let rest = match (scheme, rest.strip_prefix("//")) {
        ("hdfs", Some(rest)) => rest.split_once('/').map_or("", |(_, path)| path),
        _ => rest,
    };
    rest.trim_matches('/')
}

fn partition_values(directory: &str, layout: &TableLayout) -> Result<Vec<String>> {
    let value = |level: &str| Some(crate::partition::unescape(level.split_once('=')?.1));
    let values: Option<Vec<_>> = directory.split('/').map(value).collect();
    values.filter(|values| values.len() == layout.partition_columns.fields().len()).ok_or_else(
        || {
            Error::bad_config(format!("the directory {directory:?} is not a Hive partition"))
                .with_help(
                    "each level must be COLUMN=VALUE, as in --partition-by-time 'dt=%Y-%m-%d'",
                )
        },
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_read_as_hive_site_lists_them() {
        let metastore = Metastore::new("thrift://a:1/, thrift://b,c:3", "Web.Clicks").unwrap();
        assert_eq!(metastore.addresses, ["a:1", "b:9083", "c:3"]);
        for url in ["", "http://a:1", "thrift://a:port", "thrift://me:hunter2@a:1"] {
            let error = Metastore::new(url, "t").unwrap_err();
            assert!(!error.to_string().contains("hunter2"));
        }
    }

    #[test]
    fn a_location_is_recognised_as_the_metastore_respells_it() {
        assert_eq!(place("file:///data/t/"), place("file:/data/t"));
        assert_eq!(place("s3://bucket/t"), place("s3a://bucket/t"));
        assert_eq!(place("hdfs://10.0.0.1:8020/t"), place("hdfs://cluster/t"));
        assert_ne!(place("s3://bucket/t"), place("s3://other/t"));
    }
}
