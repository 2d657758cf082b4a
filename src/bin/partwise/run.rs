//! `partwise run`.

use bytesize::ByteSize;
use futures::StreamExt;
use partwise::format::FileFormat;
use partwise::job::{DryRun, Job, JobHandle, JobSummary, Outcome};
use partwise::metrics::{counted, describe_windows};
use partwise::partition::TimeBuckets;
use partwise::sink::{FileSink, Mode, TableFormat};
use partwise::{Error, Result};
use tokio::signal::unix::{SignalKind, signal};

use crate::flags::RunFlags;
use crate::{print, progress};

pub async fn run(
    RunFlags { output, dry_run, input, job: options, sink: sink_options }: RunFlags,
) -> Result<()> {
    let (is_kafka, is_printed) = (input.is_kafka(), output.as_deref() == Some("-"));
    let (name, mode) = (sink_options.job.clone(), sink_options.mode);
    let sink = match is_printed {
        true => None,
        false => Some(FileSink::connect(output.as_deref(), sink_options.clone()).await?),
    };
    let output =
        output.or_else(|| sink.as_ref().map(|sink| sink.store().to_string())).unwrap_or_default();
    let source =
        input.source(&name, &sink_options.store_options, (!is_printed).then_some(&output))?;
    let (is_bounded, uses_stdout) = (source.is_bounded(), is_printed || options.print);
    if is_printed && sink_options.format.format == Some(FileFormat::Parquet) {
        return Err(Error::bad_config("Parquet cannot be printed")
            .with_help("give -o a file or a directory, or choose --format csv or json"));
    }
    let job = match sink {
        None => Job::printing(source, sink_options, options),
        Some(mut sink) => {
            if is_kafka
                && sink.options().partition_by.is_empty()
                && !sink.is_single_file()
                && !has_own_partitioning(&sink).await?
            {
                sink.options_mut().partition_by_time.get_or_insert(TimeBuckets::Hour);
            }
            Job::new(source, sink, options)
        }
    };
    if dry_run {
        return show_dry_run(&job.dry_run().await?, mode);
    }

    let handle = job.handle();
    tokio::spawn(stop_on_signal(handle.clone())?);
    let summary = tokio::select! {
        summary = job.run() => summary?,
        never = progress::show(handle, is_bounded, uses_stdout) => match never {},
    };
    show_summary(&summary, (!is_printed).then_some(&output), &name);
    Ok(())
}

/// Whether the output is a table whose partitioning takes the place of Kafka's default, by the hour.
async fn has_own_partitioning(sink: &FileSink) -> Result<bool> {
    Ok(match sink.table_format().await? {
        TableFormat::Hive => false,
        TableFormat::Delta => sink.layout().await?.is_some_and(|table| {
            !table.partition_columns.fields().iter().map(|key| key.name()).eq(["dt", "hour"])
        }),
        // Its partitions come from columns, and the time of a record is none.
        _ => true,
    })
}

/// The first signal stops the job cleanly. A second ends the process at once, which is safe too.
fn stop_on_signal(handle: JobHandle) -> Result<impl Future<Output = ()>> {
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let mut signals = futures::stream::poll_fn(move |context| match interrupt.poll_recv(context) {
        std::task::Poll::Pending => terminate.poll_recv(context),
        ready => ready,
    });
    Ok(async move {
        signals.next().await;
        handle.stop();
        // `timeout` and some shells send one signal twice: to the process and to its group.
        let repeats = async { while signals.next().await.is_some() {} };
        let _ = tokio::time::timeout(std::time::Duration::from_millis(500), repeats).await;
        signals.next().await;
        let error = Error::unavailable("stopped before the last checkpoint was complete");
        progress::say(format_args!(
            "error: {}",
            error.with_help("the same command goes on from the one before")
        ));
        std::process::exit(1);
    })
}

fn show_summary(
    JobSummary { outcome, published, report, elapsed, .. }: &JobSummary,
    output: Option<&String>,
    job: &str,
) {
    let mut notes = Vec::new();
    match output {
        Some(output) if *outcome == Outcome::NothingNew && published.parts == 0 => {
            notes.push(format!("nothing to do: the input has nothing new for {output}"));
        }
        Some(output) => notes.push(format!(
            "{} {} in {} ({}) to {output} in {:.2} s",
            if *outcome == Outcome::Stopped { "stopped; wrote" } else { "wrote" },
            counted(published.rows, "row"),
            counted(published.parts, "part"),
            ByteSize(published.bytes).display().si(),
            elapsed.as_secs_f64(),
        )),
        None => {}
    }
    if published.deleted > 0 {
        notes.push(format!("deleted {}", counted(published.deleted, "earlier file")));
    }
    let rejected = if output.is_some() { published.rejected } else { report.rows_rejected };
    if rejected > 0 {
        let late = if report.rows_late > 0 {
            format!(" ({} late)", report.rows_late)
        } else {
            String::new()
        };
        let folder = |output: &String| match std::path::Path::new(output).is_file() {
            true => "; see rejected/ in the hidden folder beside it".into(),
            false => format!("; see {}/_partwise/{job}/rejected/", output.trim_end_matches('/')),
        };
        notes.push(format!(
            "rejected {}{late}{}",
            counted(rejected, "row"),
            output.map(folder).unwrap_or_default()
        ));
    }
    if report.records_skipped > 0 {
        notes.push(format!(
            "skipped {} with no row, such as tombstones",
            counted(report.records_skipped, "record")
        ));
    }
    if report.open_windows > 0 {
        notes.push(format!(
            "{}; the next run goes on with them",
            describe_windows(report.open_windows, report.watermark)
        ));
    }
    notes.iter().for_each(progress::say);
}

fn show_dry_run(
    DryRun { inputs, bytes, deletes, schema, .. }: &DryRun,
    mode: Option<Mode>,
) -> Result<()> {
    let size =
        bytes.map(|bytes| format!(" ({})", ByteSize(bytes).display().si())).unwrap_or_default();
    print(format_args!("would read {}{size}", counted(inputs.len() as u64, "input")))?;
    inputs.iter().try_for_each(|input| print(format_args!("  {input}")))?;
    let names: Vec<_> = schema.fields().iter().map(|field| field.name().as_str()).collect();
    if !names.is_empty() {
        print(format_args!("would write the columns {}", names.join(", ")))?;
    }
    let files = counted(deletes.len() as u64, "file");
    print(match mode {
        _ if deletes.is_empty() => "would delete nothing".into(),
        Some(Mode::OverwritePartitions) => {
            format!("would delete, of these {files}, those in partitions that get rows")
        }
        _ => format!("would delete {files}"),
    })?;
    deletes.iter().try_for_each(|file| print(format_args!("  {file}")))
}
