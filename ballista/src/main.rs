//! The `partwise-ballista` command: a scheduler, an executor, or a job's client.

use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::sync::Arc;

use ballista_executor::executor_process::{ExecutorProcessConfig, start_executor_process};
use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::config::SchedulerConfig;
use ballista_scheduler::scheduler_process::start_server;
use clap::parser::ValueSource;
use clap::{ArgMatches, Args, CommandFactory, FromArgMatches, Parser};
use partwise::options::Setting;
use partwise::sink::SinkOptions;
use partwise::source::InputOptions;
use partwise::{Error, ErrorKind, Result};
use partwise_ballista::{Cluster, Input, Output, executor_config, scheduler_config};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// A busy executor calls its scheduler this often.
const HEARTBEAT_SECONDS: u64 = 5;

/// partwise's exactly-once file sink on an Apache DataFusion Ballista cluster
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Run a bounded job on a cluster, or finish one that was interrupted
    Run(Box<Run>),
    /// Hand out a cluster's tasks
    Scheduler(Scheduler),
    /// Do a scheduler's tasks
    Executor(Executor),
}

#[derive(Args)]
struct Run {
    /// Files, directories or globs that all executors can reach
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<String>,
    /// A directory or store URL that all executors can reach
    #[arg(short, long)]
    output: String,
    /// The scheduler
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:50050")]
    scheduler: String,
    /// DataFusion SQL over the table `input` [default: all rows]
    #[arg(long, value_name = "QUERY")]
    sql: Option<String>,
    /// A column of the result, or an expression over them: the time for --partition-by-time
    #[arg(long, value_name = "EXPR")]
    event_time: Option<String>,
    /// Into how many tasks each stage is cut at most
    #[arg(long, value_name = "COUNT", default_value = "16")]
    partitions: NonZeroUsize,
    /// How often to start again after a transient error that Ballista gave up on
    #[arg(long, value_name = "COUNT", default_value = "3")]
    restart_attempts: u32,
    #[command(flatten)]
    _sink: SinkOptions,
    #[command(flatten)]
    _input: InputOptions,
}

#[derive(Args)]
struct Scheduler {
    #[command(flatten)]
    address: Address,
    /// The port for clients and executors
    #[arg(long, default_value = "50050")]
    port: u16,
    /// How long an executor may be silent before its tasks go to others
    #[arg(long, value_name = "SECONDS", default_value = "60")]
    #[arg(value_parser = clap::value_parser!(u64).range(2 * HEARTBEAT_SECONDS..=86_400))]
    executor_timeout: u64,
}

#[derive(Args)]
struct Executor {
    #[command(flatten)]
    address: Address,
    /// The port from which others fetch its rows
    #[arg(long, default_value = "50051")]
    port: u16,
    /// The scheduler, which it waits for
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:50050", value_parser = host_and_port)]
    scheduler: (String, u16),
    /// How many tasks it runs at once [default: all cores]
    #[arg(long, value_name = "COUNT")]
    cores: Option<NonZeroUsize>,
    /// Where rows wait between stages [default: a temporary directory]
    #[arg(long, value_name = "DIRECTORY")]
    work_dir: Option<String>,
    /// A setting for the object store, beside its environment variables
    #[arg(long = "store-option", value_name = "KEY=VALUE")]
    store_options: Vec<Setting>,
}

#[derive(Args)]
struct Address {
    /// The address to listen on. Whoever can reach it can read and write with this user's rights
    #[arg(long, value_name = "IP", default_value = "127.0.0.1")]
    bind: IpAddr,
    /// The name under which the other machines reach this one [default: the --bind address]
    #[arg(long, value_name = "NAME")]
    host: Option<String>,
}

impl Address {
    /// The address to listen on, as it stands before a port, and the name to tell others.
    fn hosts(self) -> Result<(String, String)> {
        let bind = match self.bind {
            IpAddr::V4(ip) => ip.to_string(),
            IpAddr::V6(ip) => format!("[{ip}]"),
        };
        match self.host {
            None if self.bind.is_unspecified() => Err(Error::bad_config(format!(
                "with --bind {}, give --host: the name under which others reach this machine",
                self.bind
            ))),
            host => Ok((bind.clone(), host.unwrap_or(bind))),
        }
    }
}

#[tokio::main]
async fn main() -> ExitCode {
    Error::name_flags();
    let matches = Command::command().get_matches();
    let command = Command::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    start_log(matches!(command, Command::Run(_)));
    let done = match (command, matches.subcommand()) {
        (Command::Run(run), Some((_, flags))) => run.run(flags).await,
        (Command::Run(_), None) => unreachable!("`run` is a subcommand"),
        (Command::Scheduler(scheduler), _) => scheduler.serve().await,
        (Command::Executor(executor), _) => executor.serve().await,
    };
    let Err(error) = done else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
    ExitCode::from(match error.kind() {
        ErrorKind::BadConfig => 2,
        ErrorKind::Fenced => 3,
        _ => 1,
    })
}

fn start_log(is_client: bool) {
    let log = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
    let ours = |level| Targets::new().with_target("partwise", level);
    let log = match is_client {
        // What Ballista logs in a client, the client's error says too.
        true => log.without_time().with_target(false).with_filter(ours(Level::WARN)).boxed(),
        false => log.with_filter(ours(Level::INFO).with_target("ballista", Level::INFO)).boxed(),
    };
    tracing_subscriber::registry().with(log).init();
}

impl Run {
    async fn run(self, flags: &ArgMatches) -> Result<()> {
        let cluster = Cluster::new(&self.scheduler)?
            .with_partitions(self.partitions)
            .with_restart_attempts(self.restart_attempts);
        let input = Input::new(self.inputs, typed::<InputOptions>(flags))?;
        let output = Output::new(&self.output, typed::<SinkOptions>(flags))?;
        let output = self.event_time.into_iter().fold(output, Output::with_event_time);
        let summary = cluster.run(&input, self.sql.as_deref(), &output).await?;
        match summary.parts {
            0 => eprintln!("nothing new to write"),
            parts => eprintln!("wrote {} rows in {parts} parts", summary.rows),
        }
        Ok(())
    }
}

/// The options of `T` that were typed, as names and values.
fn typed<T: Args>(flags: &ArgMatches) -> Vec<(String, String)> {
    let mut pairs = Vec::new();
    for option in T::augment_args(clap::Command::new("options")).get_arguments() {
        let (id, name) = (option.get_id().as_str(), option.get_long().unwrap_or_default());
        if flags.value_source(id) == Some(ValueSource::CommandLine) {
            let values = flags.get_raw(id).into_iter().flatten();
            pairs.extend(values.map(|value| (name.into(), value.to_string_lossy().into())));
        }
    }
    pairs
}

impl Scheduler {
    async fn serve(self) -> Result<()> {
        let address = SocketAddr::new(self.address.bind, self.port);
        let (bind_host, external_host) = self.address.hosts()?;
        let config = SchedulerConfig {
            bind_host,
            external_host,
            bind_port: self.port,
            executor_timeout_seconds: self.executor_timeout,
            expire_dead_executor_interval_seconds: 1,
            no_executors_grace_period_seconds: self.executor_timeout.max(180),
            ..scheduler_config()
        };
        let stopped = |error| Error::unavailable(format!("the scheduler at {address}: {error}"));
        let cluster = BallistaCluster::new_from_config(&config).await.map_err(stopped)?;
        start_server(cluster, address, Arc::new(config)).await.map_err(stopped)
    }
}

impl Executor {
    async fn serve(self) -> Result<()> {
        let ((bind_host, host), defaults) =
            (self.address.hosts()?, executor_config(self.store_options));
        let config = ExecutorProcessConfig {
            bind_host,
            external_host: Some(host),
            port: self.port,
            // It takes no tasks on a port, but the scheduler calls this one when it gives up on it.
            grpc_port: self.port,
            scheduler_host: self.scheduler.0,
            scheduler_port: self.scheduler.1,
            scheduler_connect_timeout_seconds: u16::MAX,
            vcores: self.cores.map_or(defaults.vcores, usize::from),
            work_dir: self.work_dir,
            ..defaults
        };
        let stopped = |error| Error::unavailable(format!("the executor: {error}"));
        start_executor_process(Arc::new(config)).await.map_err(stopped)
    }
}

fn host_and_port(text: &str) -> Result<(String, u16), &'static str> {
    let parts = text.trim_start_matches("df://").rsplit_once(':');
    parts.and_then(|(host, port)| Some((host.into(), port.parse().ok()?))).ok_or("give HOST:PORT")
}
