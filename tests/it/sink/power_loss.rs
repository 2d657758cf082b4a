//! Jobs on the real local disk, which loses power before each of their syncs and at their end.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use parking_lot::Mutex;
use partwise::arrow::array::BinaryArray;
use partwise::sink::{FileSink, SinkOptions, TableFormat};
use rustix::io::Errno;

use super::disk::{Disk, Durable, Loss};
use super::workload::{Case, Job, Output, Workload, cases};
use super::{assert_says, batch, sink};
use crate::support::{Files, parts, read_files, stride, write_files};

/// An output whose folders do not exist yet.
struct Local {
    disk: Disk,
    path: PathBuf,
}

impl Local {
    fn new((job, _): Case) -> Self {
        let disk = Disk::new();
        let path = disk.root.join(if job == Job::SingleFile { "new/all.csv" } else { "new/out" });
        Self { disk, path }
    }
}

impl Output for Local {
    fn sink(&self, options: SinkOptions) -> FileSink {
        FileSink::new(self.path.to_str().unwrap(), options).unwrap()
    }

    fn files(&self) -> Files {
        read_files(&self.disk.root)
    }
}

async fn lose_power_at_every_sync(job: Case) {
    let output = Local::new(job);
    let work = Arc::new(Workload::new(job, &output, "undisturbed").await);
    let recording = Arc::new(Mutex::new((Durable::new(&output.disk.root), Vec::new())));
    let (running, shared) = (work.clone(), recording.clone());
    output.disk.on_sync(move |call| {
        let (durable, crashes) = &mut *shared.lock();
        let number = crashes.len() as u64;
        for loss in [Loss::Nothing, Loss::Everything, Loss::Contents, Loss::Random(number)] {
            let label = format!("{loss:?} lost before sync {}", number / 4);
            crashes.push((durable.after(loss), running.fork(&label)));
        }
        durable.sync(&call.path);
        Ok(())
    });
    work.finish_and_check(&output).await;

    let (left, mut crashes) = {
        let (durable, crashes) = &mut *recording.lock();
        (durable.after(Loss::Everything), std::mem::take(crashes))
    };
    assert!(crashes.len() > 4 * 20, "{job:?} makes only {} syncs", crashes.len() / 4);
    // What a job has reported as done must not need the power any more.
    work.check_rows(&left);
    crashes.push((left, work.fork("everything lost at the end")));
    // Of equal disks, the last comes with the most that the job had acknowledged.
    let mut seen = HashSet::new();
    let distinct = crashes.into_iter().rev().filter(|(files, _)| seen.insert(files.clone()));
    for (files, work) in distinct.step_by(stride(job.1)) {
        let output = Local::new(job);
        write_files(&output.disk.root, &files);
        work.check_midway(&files);
        work.finish_and_check(&output).await;
    }
}

#[tokio::test]
async fn streams_survive_a_power_loss_at_every_sync() {
    for job in cases(&[Job::Compacting, Job::RowParts, Job::TwoPhase]) {
        lose_power_at_every_sync(job).await;
    }
}

#[tokio::test]
async fn overwrites_and_rewrites_survive_a_power_loss_at_every_sync() {
    for job in cases(&[Job::Overwrite, Job::Widening]) {
        lose_power_at_every_sync(job).await;
    }
}

#[tokio::test]
async fn a_single_file_survives_a_power_loss_at_every_sync() {
    lose_power_at_every_sync((Job::SingleFile, TableFormat::Hive)).await;
}

#[tokio::test]
async fn a_job_recovers_from_any_one_sync_that_fails() {
    for failing in 0.. {
        let output = Local::new((Job::Overwrite, TableFormat::Hive));
        let work = Workload::new(
            (Job::Overwrite, TableFormat::Hive),
            &output,
            &format!("sync {failing} fails"),
        )
        .await;
        let syncs = Arc::new(AtomicUsize::new(0));
        let counted = syncs.clone();
        output.disk.on_sync(move |_| {
            if counted.fetch_add(1, Ordering::SeqCst) == failing { Err(Errno::IO) } else { Ok(()) }
        });
        work.finish_and_check(&output).await;
        if syncs.load(Ordering::SeqCst) <= failing {
            return;
        }
    }
}

/// The system reports a lost write to one sync only, and that may be the one in the background.
#[tokio::test]
async fn a_large_part_is_synced_as_it_grows_and_a_failure_there_fails_the_commit() {
    let (disk, has_failed) = (Disk::new(), Arc::new(AtomicBool::new(false)));
    let failed = has_failed.clone();
    disk.on_sync(move |call| {
        failed.fetch_or(call.is_data_only, Ordering::SeqCst);
        if call.is_data_only { Err(Errno::IO) } else { Ok(()) }
    });
    let values = (0..64u8).map(|byte| vec![byte; 64 << 10]);
    let rows = batch(vec![("bytes", Arc::new(BinaryArray::from_iter_values(values)))]);
    let options = [("compression", "none"), ("memory", "16MiB"), ("roll-size", "1GiB")];
    let session = sink(&disk.root, &options).open(rows.schema()).await.unwrap();
    for _ in 0..100 {
        if !has_failed.load(Ordering::SeqCst) {
            session.write(rows.clone()).await.unwrap();
        }
    }
    assert_says(session.finish("").await, &["cannot sync"]);
    assert_eq!(parts(&disk.root), [""; 0]);
}
