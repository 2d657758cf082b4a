//! The command line. The options themselves are declared beside the code that they steer.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};
use partwise::job::JobOptions;
use partwise::options::Setting;
use partwise::sink::SinkOptions;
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
    /// Delete the files that only a Delta table's old versions need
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
    #[arg(short, long)]
    pub output: String,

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
    /// The output, as it was given to run
    pub output: String,

    /// The one job to look at [default: all]
    #[arg(long, value_name = "NAME")]
    pub job: Option<String>,

    /// Where the checkpoint log is, if not in the output
    #[arg(long, value_name = "URL")]
    pub state: Option<String>,

    /// A setting for the object store, beside its environment variables
    #[arg(long = "store-option", value_name = "KEY=VALUE")]
    pub store_options: Vec<Setting>,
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
    /// The table's name, as NAME or DB.NAME [default: from the output's]
    #[arg(long, value_name = "NAME")]
    pub table: Option<String>,

    #[command(flatten)]
    pub existing: Existing,
}
