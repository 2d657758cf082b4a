//! Sessions, rolling, markers and the two-phase API on a real disk.

use std::fs;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use partwise::arrow::array::{Int64Array, RecordBatch, TimestampSecondArray};
use partwise::clock::{ManualClock, Micros};
use partwise::partition::TIME_COLUMN;
use partwise::sink::*;
use partwise::{Error, ErrorKind, Result, async_trait};

use super::{assert_says, batch, keyed, sink, write};
use crate::support::{Scratch, all_files, parts, read_parquet, rows, staged};

const SECOND: Duration = Duration::from_secs(1);

fn clocked(sink: FileSink) -> (FileSink, Arc<ManualClock>) {
    let clock = Arc::new(ManualClock::new(0));
    (sink.with_clock(clock.clone()), clock)
}

async fn open(sink: &FileSink) -> Session {
    sink.open(keyed(0..0).schema()).await.unwrap()
}

#[tokio::test]
async fn a_restart_gets_the_last_position_and_none_of_the_later_rows() {
    let scratch = Scratch::new();
    let out = scratch.path("out");
    let mut session = open(&sink(&out, &[("partition-by", "K")])).await;
    assert_eq!(session.position(), None);
    session.write(keyed(0..3)).await.unwrap();
    assert_eq!(rows(&out), [""; 0]);
    session.commit("3").await.unwrap();
    session.commit(vec![0, 255]).await.unwrap();
    session.write(keyed(3..9)).await.unwrap();
    drop(session.writer().prepare().await.unwrap());
    assert_eq!(staged(&out).len(), 2);
    drop(session);

    let session = open(&sink(&out, &[("partition-by", "k")])).await;
    assert_eq!(session.position().unwrap()[..], [0, 255]);
    assert_eq!(
        (rows(&out), staged(&out)),
        (["k=a/0", "k=a/2", "k=b/1"].map(String::from).into(), vec![])
    );
    let hidden = all_files(&out.join("_partwise"));
    assert!(
        hidden.iter().all(|name| !name.contains('=') && !name.ends_with(".parquet")),
        "{hidden:?}"
    );
}

#[tokio::test]
async fn a_newcomer_yields_to_the_owner_on_a_local_disk() {
    let scratch = Scratch::new();
    let _owner = open(&sink(&scratch.path("out"), &[])).await;
    let second = sink(&scratch.path("out"), &[]).open(keyed(0..0).schema()).await;
    assert_eq!(second.unwrap_err().kind(), ErrorKind::Fenced);
    open(&sink(&scratch.path("out"), &[("job", "other")])).await;
}

#[tokio::test]
async fn the_log_stays_small_and_an_idle_checkpoint_writes_nothing() {
    let scratch = Scratch::new();
    let mut session = open(&sink(&scratch.path("out"), &[])).await;
    for position in 0..40 {
        session.commit(position.to_string()).await.unwrap();
    }
    let before = all_files(&scratch.path("out"));
    session.commit("39").await.unwrap();
    assert_eq!(all_files(&scratch.path("out")), before);
    assert!(before.len() <= 9, "{before:?}");
}

#[tokio::test]
async fn a_failed_stream_of_batches_publishes_nothing_and_leaves_nothing() {
    let scratch = Scratch::new();
    let batches = (0..50)
        .map(|n| Ok(keyed(n * 5000..(n + 1) * 5000)))
        .chain([Err(Error::bad_input("broken"))]);
    let sink = sink(&scratch.path("out"), &[("roll-size", "1KiB")]);
    assert_says(sink.write_all(futures::stream::iter(batches)).await, &["broken"]);
    assert_eq!(all_files(&scratch.path("out")), [""; 0]);
}

#[tokio::test]
async fn a_cut_that_is_dropped_stops_all_later_commits() {
    let scratch = Scratch::new();
    let mut session = open(&sink(&scratch.path("out"), &[])).await;
    session.write(keyed(0..3)).await.unwrap();
    drop(session.writer().cut());
    assert_says(session.commit("3").await, &["never committed"]);
    assert_says(session.commit("3").await, &["never committed"]);
}

#[tokio::test]
async fn a_row_part_rolls_by_idleness_and_by_age() {
    let scratch = Scratch::new();
    let out = scratch.path("out");
    let (sink, clock) =
        clocked(sink(&out, &[("format", "csv"), ("roll-interval", "20s"), ("roll-idle", "10s")]));
    let mut session = open(&sink).await;
    let mut visible_after = async |seconds: u32, ids: std::ops::Range<i64>| {
        clock.advance(SECOND * seconds);
        session.write(keyed(ids)).await.unwrap();
        session.commit("").await.unwrap();
        parts(&out)
            .iter()
            .map(|part| fs::read_to_string(out.join(part)).unwrap())
            .collect::<Vec<_>>()
    };
    assert_eq!(visible_after(0, 0..1).await, [""; 0]);
    assert_eq!(visible_after(9, 0..0).await, [""; 0]);
    assert_eq!(visible_after(1, 0..0).await, ["id,k\n0,a\n"]);
    for id in 1..5 {
        assert_eq!(visible_after(5, id..id + 1).await.len(), 1);
    }
    assert_eq!(visible_after(5, 5..6).await[1], "id,k\n1,b\n2,a\n3,b\n4,a\n5,b\n");
    assert_eq!(staged(&out), [""; 0]);
}

#[tokio::test]
async fn a_row_part_rolls_at_the_row_that_fills_it() {
    let scratch = Scratch::new();
    let out = scratch.path("out");
    write(&sink(&out, &[("format", "csv"), ("roll-size", "100")]), keyed(100..200)).await.unwrap();
    let texts: Vec<_> =
        parts(&out).iter().map(|part| fs::read_to_string(out.join(part)).unwrap()).collect();
    assert_eq!(
        texts.iter().map(String::len).collect::<Vec<_>>(),
        [101, 101, 101, 101, 101, 101, 29]
    );
    let ids = texts
        .iter()
        .flat_map(|text| text.lines().skip(1))
        .map(|line| line[..3].parse::<i64>().unwrap());
    assert!(ids.eq(100..200));
}

#[derive(Debug)]
struct FourRows;

impl RollingPolicy for FourRows {
    fn should_roll(&self, part: &PartInfo<'_>, _: Micros) -> bool {
        part.rows >= 4
    }
}

#[tokio::test]
async fn a_users_policy_decides_when_parts_roll() {
    let scratch = Scratch::new();
    let out = scratch.path("out");
    let mut session =
        open(&sink(&out, &[("format", "json")]).with_rolling_policy(Arc::new(FourRows))).await;
    for id in 0..6 {
        session.write(keyed(id..id + 1)).await.unwrap();
        session.commit("").await.unwrap();
    }
    assert_eq!((parts(&out).len(), rows(&out).len(), session.held_rows()), (1, 4, 2));
}

#[tokio::test]
async fn compaction_gives_a_partition_one_file_a_minute() {
    let scratch = Scratch::new();
    let out = scratch.path("out");
    let (sink, clock) = clocked(sink(&out, &[("partition-by", "k"), ("compact-for", "1m")]));
    let mut session = open(&sink).await;
    for second in 0..125 {
        session.write(keyed(second * 2..second * 2 + 2)).await.unwrap();
        session.commit("").await.unwrap();
        clock.advance(SECOND);
    }
    let sizes: Vec<usize> =
        parts(&out).iter().map(|part| read_parquet(&out.join(part))[0].num_rows()).collect();
    assert_eq!(sizes, [61; 4]);
    assert_eq!(session.finish("").await.unwrap().rows, 250);
    assert_eq!((rows(&out).len(), staged(&out).len()), (250, 0));
}

#[derive(Debug, Default)]
struct Recorder(Mutex<Vec<String>>);

#[async_trait]
impl PartitionCommitPolicy for Recorder {
    async fn commit(&self, directory: &str) -> Result<()> {
        self.0.lock().unwrap().push(directory.into());
        Ok(())
    }
}

fn at_hour(hour: i64) -> RecordBatch {
    let time = Arc::new(TimestampSecondArray::from(vec![hour * 3600]));
    batch(vec![("id", Arc::new(Int64Array::from(vec![hour]))), (TIME_COLUMN, time)])
}

#[tokio::test]
async fn a_partition_is_marked_after_the_watermark_and_again_after_late_rows() {
    let scratch = Scratch::new();
    let (out, recorder) = (scratch.path("out"), Arc::new(Recorder::default()));
    let pairs = [
        ("partition-by-time", "%H"),
        ("success-file", "true"),
        ("partition-delay", "1m"),
        ("format", "csv"),
    ];
    let mut session = sink(&out, &pairs)
        .with_commit_policy(recorder.clone())
        .open(at_hour(0).schema())
        .await
        .unwrap();
    let mut marked = async |hour: i64, kind, watermark: Option<i64>| {
        session.write(at_hour(hour)).await.unwrap();
        let watermark = watermark.map(|seconds| seconds * 1_000_000);
        let mut checkpoint = Checkpoint::new(kind, Default::default());
        checkpoint.watermark = watermark;
        session.checkpoint(session.writer().cut(), checkpoint).await.unwrap();
        recorder.0.lock().unwrap().join(" ")
    };
    assert_eq!(marked(0, CheckpointKind::Stream, None).await, "");
    assert_eq!(marked(1, CheckpointKind::Stream, Some(3659)).await, "");
    assert_eq!(marked(1, CheckpointKind::Stream, Some(3660)).await, "00");
    assert_eq!(rows(&out), ["00/0", "00/id"]);
    assert!(out.join("00/_SUCCESS").exists() && !out.join("01/_SUCCESS").exists());
    assert_eq!(marked(0, CheckpointKind::Stream, Some(3660)).await, "00 00");
    assert_eq!(marked(2, CheckpointKind::End, Some(3660)).await, "00 00 01 02");
}

#[tokio::test]
async fn a_partition_by_arrival_is_marked_by_the_clock() {
    let scratch = Scratch::new();
    let out = scratch.path("out");
    let (sink, clock) =
        clocked(sink(&out, &[("partition-by-time", "hour"), ("success-file", "true")]));
    let mut session = open(&sink).await;
    session.write(keyed(0..1)).await.unwrap();
    for is_marked in [false, false, true] {
        session.commit("").await.unwrap();
        assert_eq!(out.join("dt=1970-01-01/hour=00/_SUCCESS").exists(), is_marked);
        clock.advance(SECOND * 1800);
    }
}

#[tokio::test]
async fn a_two_phase_checkpoint_commits_once_and_losers_are_swept() {
    let scratch = Scratch::new();
    let (out, schema) = (scratch.path("out"), keyed(0..0).schema());
    let prepare = async |epoch, ids| {
        let writer = sink(&out, &[]).writer(schema.clone(), epoch).unwrap();
        writer.write(keyed(ids)).await.unwrap();
        writer.prepare().await.unwrap()
    };
    let epoch =
        sink(&out, &[]).committer(schema.clone(), Opening::default()).await.unwrap().epoch();
    let (kept, _lost) = (prepare(epoch, 0..2).await, prepare(epoch, 2..4).await);

    let mut committer =
        sink(&out, &[]).committer(schema.clone(), Opening::default()).await.unwrap();
    assert_eq!(staged(&out).len(), 2);
    assert_says(committer.commit(1, kept.clone()).await, &["recover"]);
    committer.recover(vec![(1, kept.clone())]).await.unwrap();
    assert!(!committer.commit(1, kept).await.unwrap());
    let (winner, _retried) =
        (prepare(committer.epoch(), 2..3).await, prepare(committer.epoch(), 2..3).await);
    committer.finish(2, winner).await.unwrap();
    assert_eq!(
        (rows(&out), staged(&out)),
        (["0|a", "1|b", "2|a"].map(String::from).into(), vec![])
    );
}

#[tokio::test]
async fn a_held_file_that_is_gone_is_named_with_the_way_out() {
    let scratch = Scratch::new();
    let out = scratch.path("out");
    let mut session = open(&sink(&out, &[("format", "csv")])).await;
    session.write(keyed(0..3)).await.unwrap();
    session.commit("3").await.unwrap();
    drop(session);
    fs::remove_file(out.join(&staged(&out)[0])).unwrap();
    let refused = sink(&out, &[("format", "csv")]).open(keyed(0..0).schema()).await;
    assert_says(refused, &["part-", "3 rows", "`accept_change`"]);
    let session = open(&sink(&out, &[("format", "csv"), ("accept-change", "true")])).await;
    assert_eq!(session.finish("3").await.unwrap().rows, 0);
}

#[tokio::test]
async fn an_unknown_version_or_a_damaged_entry_is_refused() {
    let scratch = Scratch::new();
    let out = scratch.path("out");
    open(&sink(&out, &[])).await.finish("here").await.unwrap();
    let newest =
        out.join(all_files(&out).iter().rfind(|name| name.contains("checkpoints/")).unwrap());
    let entry = fs::read_to_string(&newest).unwrap();
    for (from, to, words) in
        [("\"version\":2", "\"version\":3", "format version 3"), ("here", "hare", "checksum")]
    {
        fs::write(&newest, entry.replace(from, to)).unwrap();
        assert_says(sink(&out, &[]).open(keyed(0..0).schema()).await, &["checkpoints/0", words]);
    }
}

#[tokio::test]
async fn a_commit_that_could_not_be_published_is_not_made() {
    let scratch = Scratch::new();
    let out = scratch.path("out");
    let mut session = open(&sink(&out, &[("partition-by", "k")])).await;
    let obstacle = scratch.write("out/k=b", "");
    session.write(keyed(0..2)).await.unwrap();
    assert_says(
        session.commit("2").await,
        &["cannot write in", "k=b", "run the same command again"],
    );
    session.abort().await.unwrap();
    fs::remove_file(obstacle).unwrap();
    assert_eq!((rows(&out), staged(&out)), (vec![], vec![]));
    assert_eq!(open(&sink(&out, &[("partition-by", "k")])).await.position(), None);
}
