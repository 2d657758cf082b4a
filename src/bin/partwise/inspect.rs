//! The commands that look at an output: `status` and `ddl`.

use std::collections::BTreeMap;

use bytesize::ByteSize;
use chrono::DateTime;
use partwise::job::SavedProgress;
use partwise::metrics::{counted, describe_windows};
use partwise::sink::{FileSink, JobStatus, Phase, SinkOptions, TableFormat};
use partwise::{Error, Result};
use serde_json::{Value, json};

use crate::flags::{Ddl, Existing, Status};
use crate::print;

impl Existing {
    async fn sink(&self) -> Result<FileSink> {
        let mut options = SinkOptions::default();
        options.job = self.job.clone().unwrap_or(options.job);
        options.state = self.state.clone();
        self.output.sink(options).await
    }

    fn unknown(&self, what: &str) -> Error {
        Error::conflict(format!("{} has no {what}", self.output)).with_help(
            "give the output as it was given to partwise run, with the same --state and --job",
        )
    }
}

pub async fn status(Status { json, existing }: Status) -> Result<()> {
    let mut jobs = existing.sink().await?.status().await?;
    jobs.retain(|job| existing.job.as_ref().is_none_or(|name| *name == job.job));
    if jobs.is_empty() {
        return Err(existing.unknown("state of a partwise job"));
    }
    let jobs = jobs.iter().map(|job| Ok((job, SavedProgress::read(&job.state)?)));
    let jobs: Vec<_> = jobs.collect::<Result<_>>()?;
    if json {
        let jobs: Vec<_> = jobs.iter().map(|(job, progress)| as_json(job, progress)).collect();
        return print(format_args!("{:#}", json!({ "jobs": jobs })));
    }
    print(
        jobs.iter().map(|(job, progress)| as_text(job, progress)).collect::<Vec<_>>().join("\n\n"),
    )
}

fn time(micros: Option<i64>) -> Option<DateTime<chrono::Utc>> {
    micros.and_then(DateTime::from_timestamp_micros)
}

/// Each value of a position: its JSON or JSON Lines as a list, else its text, else only its size.
fn position(progress: &SavedProgress) -> serde_json::Map<String, Value> {
    let value = |bytes: &[u8]| {
        let records = serde_json::Deserializer::from_slice(bytes).into_iter::<Value>();
        match (records.collect::<Result<Vec<_>, _>>(), std::str::from_utf8(bytes)) {
            (Ok(records), _) => records.into(),
            (_, Ok(text)) if !text.contains('\0') => text.into(),
            _ => json!({ "bytes": bytes.len() }),
        }
    };
    progress.position.iter().map(|(name, bytes)| (name.clone(), value(bytes))).collect()
}

/// A position in a few lines: the latest files and how far each was read, or the values as they are.
fn position_lines(progress: &SavedProgress) -> Vec<String> {
    const SHOWN: usize = 5;
    let position = position(progress);
    let records = position.values().filter_map(Value::as_array).flatten();
    let file = |record: &Value| {
        let (path, lines) = (record["path"].as_str()?, record["lines"].as_u64()?);
        let path = if path.is_empty() { "a file that was replaced" } else { path };
        Some((record["id"].as_u64()?, format!("{path}: {}", counted(lines, "line"))))
    };
    // A file's later record replaces its earlier one.
    let files: BTreeMap<_, _> = records.filter_map(file).collect();
    let mut lines: Vec<String> = files.into_values().rev().collect();
    if lines.is_empty() {
        let short = |(name, value)| format!("{name}: {value}").chars().take(300).collect();
        // Column types are kept with the position, but are no part of how far it has come.
        lines =
            position.iter().filter(|(name, _)| !name.ends_with("/columns")).map(short).collect();
    }
    if lines.len() > SHOWN {
        let more = format!("and {} more, which --json lists", lines.len() - SHOWN);
        lines.splice(SHOWN.., [more]);
    }
    lines
}

fn as_json(job: &JobStatus, progress: &SavedProgress) -> Value {
    let mut value = json!(job);
    value["committed_at"] = json!(time(job.committed_at));
    value["position"] = position(progress).into();
    value["watermark"] = json!(time(progress.watermark));
    value["open_windows"] = progress.open_windows.into();
    value["waits_for"] = waits_for(job, progress).into();
    value
}

fn as_text(job: &JobStatus, progress: &SavedProgress) -> String {
    let phase = match (job.phase, job.is_running) {
        (_, Some(true)) => "running",
        (Phase::Running, None) => "running or interrupted",
        _ if job.has_draft => "interrupted",
        (Phase::Stopped, _) => "stopped",
        (Phase::Finished, _) => "finished",
        _ => "interrupted",
    };
    let at = time(job.committed_at).map(|at| format!(", committed at {}", at.format("%F %T UTC")));
    let (finished, size) = (job.finished, ByteSize(job.finished.bytes).display().si());
    let mut lines = vec![
        ("checkpoint", format!("{}{}", job.checkpoint, at.unwrap_or_default())),
        (
            "finished",
            format!(
                "{} in {} ({size})",
                counted(finished.rows, "row"),
                counted(finished.parts, "part")
            ),
        ),
        (
            "pending",
            format!(
                "{} in {}",
                counted(job.pending_rows, "row"),
                counted(job.pending_parts, "file")
            ),
        ),
        ("in progress", counted(job.in_progress_parts, "file")),
    ];
    lines.extend((finished.rejected > 0).then(|| ("rejected", counted(finished.rejected, "row"))));
    let windows = describe_windows(progress.open_windows, progress.watermark);
    lines.extend((!windows.is_empty()).then_some(("progress", windows)));
    lines.extend(job.identity.iter().map(|(name, value)| (name.as_str(), value.clone())));
    lines.extend(position_lines(progress).into_iter().map(|line| ("position", line)));
    lines.extend(waits_for(job, progress).into_iter().map(|what| ("waits for", what)));
    let lines = lines.iter().map(|(name, value)| format!("\n  {:12} {value}", format!("{name}:")));
    format!("job {}: {phase}{}", job.job, lines.collect::<String>())
}

fn waits_for(job: &JobStatus, progress: &SavedProgress) -> Vec<String> {
    let is_unfinished = job.phase == Phase::Running || job.has_draft;
    let partitions = |all: &[String]| counted(all.len() as u64, "partition");
    let reasons = [
        (is_unfinished && job.is_running == Some(false), "the same command to be run again".into()),
        (job.has_draft, "the end of the input, to publish all rows together".into()),
        (
            job.pending_rows > 0 && !job.has_draft,
            format!("the parts of {} to roll", counted(job.pending_rows, "row")),
        ),
        (
            progress.open_windows > 0,
            format!("the watermark to pass {}", counted(progress.open_windows, "open window")),
        ),
        (
            !job.open_partitions.is_empty(),
            format!("{} to be complete", partitions(&job.open_partitions)),
        ),
        (
            !job.unregistered_partitions.is_empty(),
            format!("the metastore to take {}", partitions(&job.unregistered_partitions)),
        ),
    ];
    reasons.into_iter().filter_map(|(holds, what): (bool, String)| holds.then_some(what)).collect()
}

pub async fn ddl(Ddl { existing }: Ddl) -> Result<()> {
    let sink = existing.sink().await?;
    if sink.table_format().await? != TableFormat::Hive {
        let problem = format!(
            "{} has a log of its own, and a Hive table over it would show deleted rows",
            existing.output
        );
        return Err(Error::bad_config(problem)
            .with_help("in Spark, use CREATE TABLE name USING DELTA LOCATION '...', or Iceberg's register_table"));
    }
    let layout =
        sink.layout().await?.ok_or_else(|| existing.unknown("table that partwise wrote"))?;
    let table = existing.output.table.clone().unwrap_or_else(|| {
        let folder = layout.location.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
        folder.to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_")
    });
    print(partwise::catalog::ddl(&layout, &table)?.trim_end())
}
