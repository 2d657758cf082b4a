//! SIGKILL at random moments, each followed by the same command.
//!
//! `PARTWISE_KILLS=100` sets the number of kills for each job. `PARTWISE_BINARY` names another
//! build of the command, and `PARTWISE_ROWS` gives a faster build enough to do.

use std::collections::HashSet;
use std::fs::File;
use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::{SECOND, at, eventually, rejects};
use crate::support::{Scratch, parts, read_parquet, rows, staged};

fn setting(name: &str, usual: usize) -> usize {
    std::env::var(name).map_or(usual, |value| value.parse().unwrap())
}

fn start(scratch: &Scratch, args: &[&str]) -> Child {
    let binary = std::env::var("PARTWISE_BINARY").unwrap_or(env!("CARGO_BIN_EXE_partwise").into());
    Command::new(binary)
        .args(args)
        .current_dir(scratch.path(""))
        .stderr(Stdio::null())
        .spawn()
        .unwrap()
}

/// Returns whether the process was still running.
fn kill(mut child: Child) -> bool {
    child.kill().unwrap();
    let status = child.wait().unwrap();
    assert!(status.success() || status.signal() == Some(9), "{status}");
    !status.success()
}

/// Lines of an id, a key, and a time that is sometimes far behind.
fn lines(count: usize) -> Vec<String> {
    let mut random = fastrand::Rng::with_seed(3);
    let line = |id: usize| {
        let behind = if random.u8(0..50) == 0 { 100 } else { random.i64(0..5) };
        let time = chrono::DateTime::from_timestamp_micros(
            at("2026-03-01 00:00:00") + (id as i64 - behind) * SECOND,
        );
        format!(
            "{id},k{},{},padding padding padding\n",
            random.u8(0..5),
            time.unwrap().format("%F %T")
        )
    };
    (0..count).map(line).collect()
}

/// Runs `work` while a reader opens every part as soon as it is visible.
fn while_reading(output: &Path, work: impl FnOnce()) {
    let is_done = AtomicBool::new(false);
    std::thread::scope(|threads| {
        threads.spawn(|| {
            let mut seen = HashSet::new();
            while !is_done.load(Ordering::SeqCst) {
                for part in parts(output).into_iter().filter(|part| seen.insert(part.clone())) {
                    match part.ends_with(".parquet") {
                        true => assert!(!read_parquet(&output.join(part)).is_empty()),
                        false => {
                            assert!(std::fs::read(output.join(part)).unwrap().ends_with(b"\n"))
                        }
                    }
                }
                std::thread::sleep(Duration::from_millis(2));
            }
        });
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        is_done.store(true, Ordering::SeqCst);
        outcome.unwrap();
    });
}

#[test]
fn a_bounded_job_has_every_row_once_after_any_kills() {
    let (scratch, mut random) = (Scratch::new(), fastrand::Rng::with_seed(1));
    let count = setting("PARTWISE_ROWS", 60_000);
    scratch.write("in.csv", format!("id,k,ts,text\n{}", lines(count).concat()));
    let args = |output| {
        ["run", "in.csv", "-o", output, "--partition-by", "k", "--checkpoint-interval", "5ms"]
    };
    let began = Instant::now();
    assert!(start(&scratch, &args("undisturbed")).wait().unwrap().success());
    let (takes, out, mut kills) = (began.elapsed(), scratch.path("out"), 0);
    while kills < setting("PARTWISE_KILLS", 4) {
        while_reading(&out, || {
            loop {
                let child = start(&scratch, &args("out"));
                std::thread::sleep(takes.mul_f64(random.f64() * 1.1));
                if !kill(child) {
                    break;
                }
                kills += 1;
            }
        });
        let batches = parts(&out).into_iter().flat_map(|part| read_parquet(&out.join(part)));
        let ids = |batch: partwise::arrow::array::RecordBatch| {
            partwise::arrow::array::AsArray::as_primitive::<partwise::arrow::datatypes::Int64Type>(
                batch.column(0),
            )
            .values()
            .to_vec()
        };
        let mut ids: Vec<_> = batches.flat_map(ids).collect();
        ids.sort_unstable();
        assert!(ids.into_iter().eq(0..count as i64), "after {kills} kills");
        assert_eq!(staged(&out), [""; 0]);
        std::fs::remove_dir_all(&out).unwrap();
    }
}

/// Follows a file that grows between the kills, and returns the rows and the rejects.
fn follow(flags: &[&str], kills: usize) -> (Vec<String>, Vec<String>) {
    let (scratch, mut random) = (Scratch::new(), fastrand::Rng::with_seed(2));
    let (all, out) = (lines(3000), scratch.path("out"));
    let mut input =
        File::options().append(true).open(scratch.write("in.csv", "id,k,ts,text\n")).unwrap();
    let args =
        [&["run", "in.csv", "-o", "out", "--follow", "--checkpoint-interval", "10ms"], flags]
            .concat();
    while_reading(&out, || {
        let (first, others) = all.split_at(10);
        input.write_all(first.concat().as_bytes()).unwrap();
        let mut job = start(&scratch, &args);
        for some in others.chunks(others.len().div_ceil(kills.max(1))) {
            for few in some.chunks(some.len().div_ceil(5)) {
                input.write_all(few.concat().as_bytes()).unwrap();
                std::thread::sleep(Duration::from_micros(random.u64(0..40_000)));
            }
            if kills > 0 {
                assert!(kill(job));
                job = start(&scratch, &args);
            }
        }
        input.write_all(b"-1,last,2026-03-02 00:00:00,\n-2,last,2026-03-03 00:00:00,\n").unwrap();
        eventually("the last rows", || rows(&out).iter().any(|row| row.contains("last")));
        // A run without --follow ends the input, and so closes the last window.
        assert!(kill(job));
        let bounded: Vec<_> = args.iter().copied().filter(|arg| *arg != "--follow").collect();
        assert!(start(&scratch, &bounded).wait().unwrap().success());
    });
    assert_eq!(staged(&out), [""; 0]);
    let mut rejected: Vec<_> =
        rejects(&out).iter().map(|reject| reject["line"].to_string()).collect();
    rejected.sort();
    (rows(&out), rejected)
}

fn survives_kills(flags: &[&str]) -> (Vec<String>, Vec<String>) {
    let undisturbed = follow(flags, 0);
    assert!(follow(flags, setting("PARTWISE_KILLS", 4)) == undisturbed);
    undisturbed
}

#[test]
fn row_parts_equal_an_undisturbed_runs_after_any_kills() {
    let (rows, _) =
        survives_kills(&["--format", "json", "--partition-by", "k", "--roll-interval", "50ms"]);
    assert_eq!(rows.len(), 3002);
}

#[test]
fn running_totals_equal_an_undisturbed_runs_after_any_kills() {
    let sql = "SELECT id, k, sum(id) OVER (PARTITION BY k ROWS UNBOUNDED PRECEDING) FROM input";
    assert_eq!(survives_kills(&["--sql", sql]).0.len(), 3002);
}

#[test]
fn windows_and_their_late_rows_equal_an_undisturbed_runs_after_any_kills() {
    let sql = "SELECT window_start, k, sum(id), count(*) FROM input GROUP BY window_start, k";
    let (rows, late) = survives_kills(&[
        "--sql",
        sql,
        "--window",
        "1m",
        "--event-time",
        "ts",
        "--max-delay",
        "5s",
    ]);
    let counted: usize =
        rows.iter().map(|row| row.rsplit('|').next().unwrap().parse::<usize>().unwrap()).sum();
    assert!(!late.is_empty());
    assert_eq!(counted + late.len(), 3002);
}
