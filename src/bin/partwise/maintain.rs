//! The commands that look after an output: `compact`, `drop` and `vacuum`.

use std::time::Duration;

use bytesize::ByteSize;
use clap::Args;
use partwise::Result;
use partwise::metrics::counted;
use partwise::sink::{Maintained, Maintenance, SinkOptions};

use crate::flags::OutputFlags;
use crate::{print, progress};

#[derive(Args)]
pub struct MaintainedOutput {
    #[command(flatten)]
    output: OutputFlags,

    /// List the files that would go, and change nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(Args)]
pub struct CompactFlags {
    #[command(flatten)]
    output: MaintainedOutput,

    /// Only the partitions for which this SQL is true [default: all]
    #[arg(long = "where", value_name = "PREDICATE")]
    predicate: Option<String>,

    /// The target size of a file. Files under half of it are merged [default: 128MiB]
    #[arg(long, value_name = "SIZE")]
    roll_size: Option<String>,

    /// The compression of the new files [default: snappy]
    #[arg(long)]
    compression: Option<String>,

    /// The memory for rows [default: 512MiB]
    #[arg(long, value_name = "SIZE")]
    memory: Option<String>,

    /// How many files are written at once [default: the number of cores]
    #[arg(long, value_name = "COUNT")]
    threads: Option<String>,
}

#[derive(Args)]
pub struct DropFlags {
    #[command(flatten)]
    output: MaintainedOutput,

    /// SQL over the partition columns, such as "dt < '2027-01-01'"
    #[arg(long = "where", value_name = "PREDICATE")]
    predicate: String,
}

#[derive(Args)]
pub struct VacuumFlags {
    #[command(flatten)]
    output: MaintainedOutput,

    /// Keep what the table's versions of this last span need [default: the table's setting, or 7d]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    older_than: Option<Duration>,
}

impl MaintainedOutput {
    async fn open(&self, options: SinkOptions) -> Result<Maintenance> {
        let maintenance = self.output.sink(options).await?.maintenance();
        Ok(if self.dry_run { maintenance.dry_run() } else { maintenance })
    }

    /// `verbs` say what is done to a file: as an infinitive, and in the past.
    fn show(&self, done: &Maintained, verbs: [&str; 2]) -> Result<()> {
        let size = ByteSize(done.removed_bytes).display().si();
        let mut files = format!("{} ({size})", counted(done.removed.len() as u64, "file"));
        if done.added > 0 {
            files += &format!(" into {}", done.added);
        }
        if self.dry_run {
            print(format_args!("would {} {files}", verbs[0]))?;
            return done.removed.iter().try_for_each(|path| print(format_args!("  {path}")));
        }
        progress::say(format_args!("{} {files} in {}", verbs[1], self.output));
        Ok(())
    }
}

pub async fn compact(flags: CompactFlags) -> Result<()> {
    let CompactFlags { output, predicate, roll_size, compression, memory, threads } = flags;
    let pairs = [
        ("roll-size", roll_size),
        ("compression", compression),
        ("memory", memory),
        ("threads", threads),
    ];
    let options = SinkOptions::from_pairs(
        pairs.into_iter().filter_map(|(name, value)| Some((name, value?))),
    )?;
    let mut maintenance = output.open(options).await?;
    if let Some(predicate) = predicate {
        maintenance = maintenance.filter_sql(predicate);
    }
    output.show(&maintenance.compact().await?, ["merge", "merged"])
}

pub async fn drop(DropFlags { output, predicate }: DropFlags) -> Result<()> {
    let maintenance = output.open(SinkOptions::default()).await?.filter_sql(predicate);
    output.show(&maintenance.drop_partitions().await?, ["drop", "dropped"])
}

pub async fn vacuum(VacuumFlags { output, older_than }: VacuumFlags) -> Result<()> {
    output.show(
        &output.open(SinkOptions::default()).await?.vacuum(older_than).await?,
        ["delete", "deleted"],
    )
}
