//! Jobs that write one output at the same time.

use std::fs;
use std::ops::Range;

use futures::FutureExt;
use partwise::ErrorKind;
use partwise::arrow::array::RecordBatch;
use partwise::checkpoint::{Share, State};
use partwise::sink::{Checkpoint, CheckpointKind, FileSink, Opening, Session};
use partwise::store::Store;

use super::sim::{Fault, Sim};
use super::{assert_says, keyed, options, sink, write};
use crate::support::{Scratch, all_files, decode_parquet, is_part, render, rows, staged};

const BY_K: (&str, &str) = ("partition-by", "k");
const OVERWRITE: (&str, &str) = ("mode", "overwrite");

/// A session that has taken these rows and not committed them.
async fn begun(sink: FileSink, rows: RecordBatch) -> Session {
    let session = sink.open(rows.schema()).await.unwrap();
    session.write(rows).await.unwrap();
    session
}

async fn checkpoint(session: &mut Session, kind: CheckpointKind, has_backlog: bool) {
    let mut checkpoint = Checkpoint::new(kind, State::new());
    checkpoint.has_backlog = has_backlog;
    session.checkpoint(session.writer().cut(), checkpoint).await.unwrap();
}

#[tokio::test]
async fn of_two_overwrites_of_the_same_files_one_fails_and_changes_nothing() {
    for mode in ["overwrite", "overwrite-partitions"] {
        let scratch = Scratch::new();
        let out = scratch.path("out");
        let job = |name| sink(&out, &[BY_K, ("mode", mode), ("job", name)]);
        let (first, second) =
            (begun(job("a"), keyed(0..2)).await, begun(job("b"), keyed(2..3)).await);
        first.finish("").await.unwrap();
        let error = second.finish("").await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Conflict, "{error}");
        assert_eq!(rows(&out), ["k=a/0", "k=b/1"]);
        begun(job("b"), keyed(2..4)).await.finish("").await.unwrap();
        assert_eq!((rows(&out), staged(&out)), (vec!["k=a/2".into(), "k=b/3".into()], vec![]));
    }
}

#[tokio::test]
async fn overwrites_of_different_partitions_and_appends_all_land() {
    let scratch = Scratch::new();
    let out = scratch.path("out");
    write(&sink(&out, &[BY_K]), keyed(0..2)).await.unwrap();
    let job = |name| sink(&out, &[BY_K, ("mode", "overwrite-partitions"), ("job", name)]);
    let sessions = [begun(job("a"), keyed(2..3)).await, begun(job("b"), keyed(3..4)).await];
    write(&sink(&out, &[BY_K]), keyed(8..9)).await.unwrap();
    for session in sessions {
        session.finish("").await.unwrap();
    }
    assert_eq!(rows(&out), ["k=a/2", "k=a/8", "k=b/3"]);
}

#[tokio::test]
async fn of_two_jobs_that_start_together_with_other_layouts_the_second_is_refused() {
    let (rows_in, swapped) = (keyed(0..1), keyed(1..2).project(&[1, 0]).unwrap());
    let csv = [("format", "csv"), ("output-header", "false")];
    for (first, second, second_rows, why) in [
        (&[BY_K][..], &[("partition-by", "id")][..], rows_in.clone(), "partitioned by"),
        (&csv, &csv, swapped, "CSV fields"),
    ] {
        let scratch = Scratch::new();
        let out = scratch.path("out");
        let job = |name, more: &[(&str, &str)]| sink(&out, &[more, &[("job", name)]].concat());
        let (a, b) = (
            begun(job("a", first), rows_in.clone()).await,
            begun(job("b", second), second_rows).await,
        );
        a.finish("").await.unwrap();
        assert_says(b.finish("").await, &[why]);
        assert_eq!(rows(&out).len(), 1);
    }
}

#[tokio::test]
async fn an_overwrite_with_another_layout_and_an_append_with_the_old_never_both_land() {
    for append_is_first in [true, false] {
        let scratch = Scratch::new();
        let out = scratch.path("out");
        write(&sink(&out, &[BY_K]), keyed(0..1)).await.unwrap();
        let flat = begun(sink(&out, &[OVERWRITE, ("job", "flat")]), keyed(1..2)).await;
        let append = begun(sink(&out, &[BY_K]), keyed(2..3)).await;
        let [first, second] = if append_is_first { [append, flat] } else { [flat, append] };
        first.finish("").await.unwrap();
        assert_eq!(second.finish("").await.unwrap_err().kind(), ErrorKind::Conflict);
        assert_eq!(rows(&out), if append_is_first { &["k=a/0", "k=a/2"][..] } else { &["1|b"] });
    }
}

#[tokio::test]
async fn an_overwrite_that_crashed_anywhere_is_finished_or_undone_by_another_job() {
    for point in 0.. {
        let sim = Sim::default();
        let job = |fault, pairs: &[(&str, &str)]| {
            let process = sim.process(fault);
            (FileSink::with_store(process.store(), options(pairs)).unwrap(), process)
        };
        write(&job(Fault::None, &[BY_K]).0, keyed(0..2)).await.unwrap();
        let (crashing, process) = job(Fault::Stall(point), &[BY_K, OVERWRITE]);
        let done = process.run(async { begun(crashing, keyed(2..4)).await.finish("").await }).await;
        write(&job(Fault::None, &[BY_K]).0, keyed(8..9)).await.unwrap();
        let parts = sim.files().into_iter().filter(|(name, _)| is_part(name));
        let mut ids: Vec<_> = parts.flat_map(|(_, bytes)| render(&decode_parquet(bytes))).collect();
        ids.sort();
        assert!(
            ids == ["2", "3", "8"] || (done.is_none() && ids == ["0", "1", "8"]),
            "{point}: {ids:?}"
        );
        if done.is_some() {
            return;
        }
    }
}

#[tokio::test]
async fn a_statement_that_is_paused_anywhere_while_others_clear_up_still_succeeds() {
    for point in 0.. {
        let sim = Sim::default();
        let insert = async |store: Store, ids: Range<i64>| {
            let rows = futures::stream::iter([Ok::<_, partwise::Error>(keyed(ids))]);
            FileSink::with_store(store, options(&[BY_K]))?.write_all(rows).await
        };
        let process = sim.process(Fault::Stall(point));
        let mut paused = Box::pin(insert(process.store(), 0..2));
        if process.run(&mut paused).await.is_some() {
            return;
        }
        for ids in [2..3, 3..4] {
            insert(sim.process(Fault::None).store(), ids).await.unwrap();
        }
        process.wake();
        assert_eq!(paused.await.unwrap().rows, 2, "{point}");
        let parts = sim.files().into_iter().filter(|(name, _)| is_part(name));
        let mut ids: Vec<_> = parts.flat_map(|(_, bytes)| render(&decode_parquet(bytes))).collect();
        ids.sort();
        assert_eq!(ids, ["0", "1", "2", "3"], "{point}");
    }
}

#[tokio::test]
async fn a_job_removes_its_own_receipts_that_a_kill_cut_short() {
    let scratch = Scratch::new();
    let out = scratch.path("out");
    begun(sink(&out, &[]), keyed(0..1)).await.finish("1").await.unwrap();
    let names = ["default.id.2#1", ".default.id.2.tmp-1", "other.id.2#1"];
    let paths = names.map(|name| out.join("_partwise/output.log/published").join(name));
    paths.iter().for_each(|path| fs::write(path, "").unwrap());
    begun(sink(&out, &[]), keyed(1..2)).await.finish("2").await.unwrap();
    assert_eq!(paths.map(|path| path.exists()), [false, false, true]);
}

#[tokio::test]
async fn a_stream_keeps_the_old_parts_until_it_has_caught_up_even_across_a_restart() {
    for mode in ["overwrite", "overwrite-partitions"] {
        let scratch = Scratch::new();
        let out = scratch.path("out");
        write(&sink(&out, &[BY_K]), keyed(8..9)).await.unwrap();
        for (id, kind) in
            [(0, CheckpointKind::Stop), (2, CheckpointKind::Stream), (4, CheckpointKind::Stream)]
        {
            assert_eq!(rows(&out), ["k=a/8"]);
            let stream = super::opening(|o| o.is_stream = true);
            let sink = sink(&out, &[BY_K, ("mode", mode)]);
            let mut session = sink.open_with(keyed(0..0).schema(), stream).await.unwrap();
            session.write(keyed(id..id + 1)).await.unwrap();
            checkpoint(&mut session, kind, id < 4).await;
        }
        assert_eq!(rows(&out), ["k=a/0", "k=a/2", "k=a/4"]);
    }
}

#[tokio::test]
async fn a_partition_is_marked_once_all_shares_have_passed_it() {
    let scratch = Scratch::new();
    let out = scratch.path("out");
    let open = async |number: u16| {
        let name = number.to_string();
        let sink = sink(
            &out,
            &[BY_K, ("job", &name), ("success-file", "true"), ("partition-delay", "0s")],
        );
        let share = Some(Share { input: "topic".into(), number, of: 2 });
        let opening = super::opening(|o| (o.is_stream, o.share) = (true, share));
        sink.open_with(keyed(0..0).schema(), opening).await.unwrap()
    };
    let mut first = open(1).await;
    first.write(keyed(0..1)).await.unwrap();
    checkpoint(&mut first, CheckpointKind::Stop, false).await;
    let mut second = open(2).await;
    checkpoint(&mut second, CheckpointKind::Stream, true).await;
    assert!(rows(&out) == ["k=a/0"] && !out.join("k=a/_SUCCESS").exists());
    checkpoint(&mut second, CheckpointKind::Stream, false).await;
    assert!(out.join("k=a/_SUCCESS").exists());
}

#[tokio::test]
async fn a_table_of_another_format_is_refused_and_left_alone() {
    for (file, format) in [
        ("metadata/00001-a.metadata.json", "Iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("_spark_metadata/0", "Spark stream"),
    ] {
        let scratch = Scratch::new();
        scratch.write(&format!("table/{file}"), "{}");
        for output in ["table", "table/data/k=a"] {
            for mode in ["append", "overwrite"] {
                let sink =
                    sink(&scratch.path(output), &[("mode", mode), ("delete-other-files", "true")]);
                assert_says(write(&sink, keyed(0..1)).await, &[format]);
            }
        }
        assert_eq!(all_files(&scratch.path("table")), [file]);
    }
}

/// On a network disk, the lock of a job on another machine may look free from here.
#[tokio::test]
async fn a_free_lock_proves_a_death_only_on_the_machine_that_took_it() {
    let this_machine = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
    for (holder, is_cleared) in [("another machine\n", false), ("", false), (&this_machine, true)] {
        let scratch = Scratch::new();
        let out = scratch.path("out");
        let insert = sink(&out, &[]).open_once(keyed(0..0).schema()).await.unwrap();
        insert.write(keyed(0..1)).await.unwrap();
        drop(insert.writer().prepare().await.unwrap());
        let lock = all_files(&out).into_iter().find(|name| name.ends_with("/lock")).unwrap();
        drop(insert);
        fs::write(out.join(lock), holder).unwrap();
        write(&sink(&out, &[]), keyed(1..2)).await.unwrap();
        assert_eq!(staged(&out).is_empty(), is_cleared, "{holder:?}");
    }
}

#[tokio::test]
async fn a_committable_that_is_handed_in_twice_lands_once_and_one_that_comes_too_late_is_an_error()
{
    for format in ["csv", "parquet"] {
        let scratch = Scratch::new();
        let out = scratch.path("out");
        let sink = sink(&out, &[("format", format)]);
        let mut committer = sink.committer(keyed(0..0).schema(), Opening::default()).await.unwrap();
        committer.recover(Vec::new()).await.unwrap();
        let writer = sink.writer(keyed(0..0).schema(), committer.epoch()).unwrap();
        let prepare = async |id| {
            writer.write(keyed(id..id + 1)).await.unwrap();
            writer.prepare().await.unwrap()
        };
        let (first, second) = (prepare(0).await, prepare(1).await);
        committer.commit(1, first.clone()).await.unwrap();
        committer.commit(2, first.clone()).await.unwrap();
        assert_says(committer.finish(2, second.clone()).await, &["checkpoint 2", "higher id"]);

        let mut committer = sink.committer(keyed(0..0).schema(), Opening::default()).await.unwrap();
        committer.recover(vec![(3, second.clone())]).await.unwrap();
        assert_eq!(
            committer.finish(3, second).await.unwrap().rows,
            if format == "csv" { 2 } else { 1 }
        );
        assert_eq!(rows(&out).iter().filter(|row| *row != "id,k").count(), 2);
    }
}

#[tokio::test]
async fn a_write_that_is_cancelled_half_way_fails_the_session() {
    let scratch = Scratch::new();
    let out = scratch.path("out");
    let session = sink(&out, &[("threads", "1")]).open(keyed(0..0).schema()).await.unwrap();
    let rows_in = keyed(0..500_000);
    assert!(session.write(rows_in.clone()).now_or_never().is_none());
    assert_says(session.write(rows_in).await, &["cancelled"]);
    assert_says(session.finish("").await, &["cancelled"]);
    assert_eq!(rows(&out), [""; 0]);
}
