//! partwise from Rust: the entrants that `benches/race` cannot reach through the command.
//!
//! ```text
//! interfaces batches|job|frame|insert|copy|commits INPUT OUTPUT PARTITION_COLUMN [TABLE_FORMAT [COMMITS]]
//! ```
//!
//! `job` reads a CSV file, and `frame` only cuts one into chunks, as a job does under its lock. The
//! others load an Arrow IPC file before the clock starts. `commits` writes that in so many equal
//! commits, and times the last hundred. Each prints its seconds as JSON.

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use partwise::arrow::array::RecordBatch;
use partwise::arrow::compute::concat_batches;
use partwise::arrow::ipc::reader::FileReader;
use partwise::datafusion::datasource::MemTable;
use partwise::datafusion::prelude::SessionContext;
use partwise::job::{Job, JobOptions};
use partwise::sink::{FileSink, SinkOptions};
use partwise::source::{FileSource, InputOptions, Next, Source};
use partwise::table::SinkTable;
use partwise::{Error, Result};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main]
async fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [way, input, output, key, rest @ ..] = &arguments[..] else {
        // `cargo bench` and `cargo test --benches` come here.
        eprintln!("this benchmark is driven by: benches/race events batches insert");
        return Ok(());
    };
    let format = rest.first().map_or("hive", String::as_str);
    let options = [("partition-by", key.as_str()), ("table-format", format)];
    let sink = FileSink::new(output, SinkOptions::from_pairs(options)?)?;
    match way.as_str() {
        "batches" => {
            let batches = futures::stream::iter(load(input)?.into_iter().map(Ok::<_, Error>));
            time(sink.write_all(batches)).await
        }
        "commits" => {
            let count = rest.get(1).and_then(|count| count.parse().ok()).unwrap_or(TIMED_COMMITS);
            commit_in_slices(&sink, &load(input)?, count).await
        }
        "job" => {
            let source = FileSource::new(vec![input.clone()], InputOptions::default());
            time(Job::new(source, sink, JobOptions::default()).run()).await
        }
        "frame" => {
            let mut source = FileSource::new(vec![input.clone()], InputOptions::default());
            source.open(&Default::default())?;
            time(async {
                while !matches!(source.poll(Default::default())?, Next::End) {}
                Ok(())
            })
            .await
        }
        "insert" => {
            let (context, rows) = session(input)?;
            context.register_table("output", Arc::new(SinkTable::new(sink, rows.schema())?))?;
            time(run(&context, "INSERT INTO output SELECT * FROM input")).await
        }
        "copy" => {
            let (context, _) = session(input)?;
            let copy = format!(
                "COPY input TO '{output}/' STORED AS PARQUET PARTITIONED BY ({key})
                 OPTIONS (compression 'snappy')"
            );
            time(run(&context, &copy)).await
        }
        other => Err(Error::bad_config(format!("there is no entrant {other:?}"))),
    }
}

/// One cycle of a table's upkeep.
const TIMED_COMMITS: usize = 100;

async fn commit_in_slices(sink: &FileSink, batches: &[RecordBatch], count: usize) -> Result<()> {
    let rows = concat_batches(batches[0].schema_ref(), batches)?;
    let (mut session, each) = (sink.open(rows.schema()).await?, rows.num_rows() / count);
    let mut commit = async |numbers: Range<usize>| {
        for number in numbers {
            session.write(rows.slice(number * each, each)).await?;
            session.commit(number.to_string()).await?;
        }
        Ok(())
    };
    let untimed = count.saturating_sub(TIMED_COMMITS);
    commit(0..untimed).await?;
    time(commit(untimed..count)).await
}

async fn time<T>(work: impl Future<Output = Result<T>>) -> Result<()> {
    let start = Instant::now();
    work.await?;
    println!("{}", serde_json::json!({ "seconds": start.elapsed().as_secs_f64() }));
    Ok(())
}

fn load(path: &str) -> Result<Vec<RecordBatch>> {
    Ok(FileReader::try_new_buffered(File::open(path)?, None)?.collect::<Result<_, _>>()?)
}

/// A stock session whose table `input` has a partition for each core, and the table's first batch.
fn session(path: &str) -> Result<(SessionContext, RecordBatch)> {
    let (context, batches) = (SessionContext::new(), load(path)?);
    let per_partition = batches.len().div_ceil(context.copied_config().target_partitions());
    let partitions = batches.chunks(per_partition).map(Vec::from).collect();
    context
        .register_table("input", Arc::new(MemTable::try_new(batches[0].schema(), partitions)?))?;
    Ok((context, batches[0].clone()))
}

async fn run(context: &SessionContext, statement: &str) -> Result<Vec<RecordBatch>> {
    Ok(context.sql(statement).await?.collect().await?)
}
