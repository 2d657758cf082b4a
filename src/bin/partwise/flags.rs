//! The command line. The options themselves are declared beside the code that they steer.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};
use partwise::job::JobOptions;
use partwise::options::Setting;
use partwise::sink::{FileSink, SinkOptions};
use partwise::source::{InputOptions, Source, open_inputs};
use partwise::{Error, Result};

use crate::maintain::{CompactFlags, DropFlags, VacuumFlags};

const EXAMPLES: &str = "\
Examples:
  partwise run orders.csv -o out --partition-by country
  partwise run 'logs/*.jsonl' -o - --sql 'SELECT level, count(*) FROM input GROUP BY level'
  partwise run kafka://broker:9092/clicks -o s3://lake/clicks

Exit codes: 0 done or stopped cleanly, 1 failed, 2 wrong usage, 3 another process owns the job";

/// Writes files, stdin or Kafka to finished, Hive-partitioned files, exactly once
#[derive(Parser)]
#[command(name = "partwise", version, after_help = EXAMPLES, max_term_width = 110)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run or resume a job
    #[command(after_help = EXAMPLES)]
    Run(Box<RunFlags>),
    /// Show an input's dialect, its columns and its first rows
    Schema(Box<Schema>),
    /// Run DataFusion SQL, with STORED AS PARTWISE tables
    Sql(Sql),
    /// Show an output's checkpoints, positions and parts, and what it waits for
    Status(Status),
    /// Print the Hive CREATE EXTERNAL TABLE for an output
    Ddl(Ddl),
    /// Merge an output's small Parquet files
    Compact(CompactFlags),
    /// Remove whole partitions from an output
    Drop(DropFlags),
    /// Delete the files that only a table's old versions need
    Vacuum(VacuumFlags),
    /// Print a shell's completion script
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

#[derive(Args)]
pub struct RunFlags {
    /// A directory, a store's URL, one .csv, .jsonl, .txt or .parquet file, or - to print
    #[arg(short, long, required_unless_present = "catalog")]
    pub output: Option<String>,

    /// Say what would be read and deleted, and do nothing
    #[arg(long)]
    pub dry_run: bool,

    #[command(flatten, next_help_heading = None)]
    pub input: Input,

    #[command(flatten, next_help_heading = None)]
    pub job: JobOptions,

    #[command(flatten, next_help_heading = None)]
    pub sink: SinkOptions,
}

#[derive(Args)]
pub struct Input {
    /// Files, directories, globs, s3://, gs://, az:// or hdfs:// URLs, - for stdin, or
    /// kafka://HOST:PORT/TOPIC
    #[arg(required = true, value_name = "INPUT")]
    pub inputs: Vec<String>,

    #[command(flatten)]
    pub options: InputOptions,

    #[cfg(feature = "kafka")]
    #[command(flatten)]
    pub kafka: partwise::source::kafka::KafkaOptions,
}

impl Input {
    pub fn is_kafka(&self) -> bool {
        self.inputs.iter().any(|input| input.starts_with("kafka://"))
    }

    pub fn source(
        self,
        job: &str,
        store_options: &[Setting],
        output: Option<&str>,
    ) -> Result<Box<dyn Source>> {
        match self.inputs.as_slice() {
            _ if !self.is_kafka() => open_inputs(self.inputs, &self.options, store_options, output),
            #[cfg(feature = "kafka")]
            [url] => {
                Ok(partwise::source::kafka::KafkaSource::new(url, job, self.options, self.kafka)?
                    .into())
            }
            #[cfg(not(feature = "kafka"))]
            [_] => Err(Error::bad_config(format!(
                "this partwise was built without Kafka, so job {job:?} cannot run"
            ))),
            _ => Err(Error::bad_config("Kafka cannot be read together with other inputs")
                .with_help("name several topics in one URL: kafka://HOST:PORT/TOPIC,TOPIC")),
        }
    }
}

#[derive(Args)]
pub struct Schema {
    #[command(flatten)]
    pub input: Input,

    /// A setting for the object store, beside its environment variables
    #[arg(long = "store-option", value_name = "KEY=VALUE", help_heading = None)]
    pub store_options: Vec<Setting>,
}

#[derive(Args)]
pub struct Sql {
    /// Statements, separated by ; [default: from stdin]
    #[arg(conflicts_with = "file")]
    pub statements: Option<String>,

    /// Read the statements from a file
    #[arg(short, long)]
    pub file: Option<PathBuf>,
}

/// An output that is only looked at.
#[derive(Args)]
pub struct Existing {
    #[command(flatten)]
    pub output: OutputFlags,

    /// The one job to look at [default: all]
    #[arg(long, value_name = "NAME")]
    pub job: Option<String>,

    /// Where the checkpoint log is, if not in the output
    #[arg(long, value_name = "URL")]
    pub state: Option<String>,
}

/// How to reach an output that exists.
#[derive(Args)]
pub struct OutputFlags {
    /// The output, as it was given to run
    #[arg(required_unless_present = "catalog")]
    output: Option<String>,

    /// A setting for the object store, beside its environment variables
    #[arg(long = "store-option", value_name = "KEY=VALUE")]
    store_options: Vec<Setting>,

    /// The Iceberg REST catalog that has the table
    #[arg(long, value_name = "URL")]
    catalog: Option<String>,

    /// The table in the catalog; for ddl, the name to give it
    #[arg(long, value_name = "DB.NAME")]
    pub table: Option<String>,

    /// A setting for the catalog, such as warehouse, token or credential
    #[arg(long = "catalog-option", value_name = "KEY=VALUE")]
    catalog_options: Vec<Setting>,
}

impl OutputFlags {
    pub async fn sink(&self, mut options: SinkOptions) -> Result<FileSink> {
        (options.store_options, options.catalog_options) =
            (self.store_options.clone(), self.catalog_options.clone());
        if self.catalog.is_some() {
            (options.catalog, options.table) = (self.catalog.clone(), self.table.clone());
        }
        FileSink::connect(self.output.as_deref(), options).await
    }
}

impl std::fmt::Display for OutputFlags {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.output.as_ref().or(self.table.as_ref()).map_or("", String::as_str))
    }
}

#[derive(Args)]
pub struct Status {
    /// Print JSON
    #[arg(long)]
    pub json: bool,

    #[command(flatten)]
    pub existing: Existing,
}

#[derive(Args)]
pub struct Ddl {
    #[command(flatten)]
    pub existing: Existing,
}
