//! A source of one's own that makes a row a second, into one CSV file that `tail -f` can follow.
//!
//! `cargo run --example own_source [OUTPUT]`

use std::sync::Arc;
use std::time::Duration;

use partwise::Result;
use partwise::arrow::array::{Int64Array, RecordBatch, StringArray};
use partwise::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use partwise::checkpoint::State;
use partwise::clock::{Clock, Micros};
use partwise::job::{Job, JobOptions};
use partwise::sink::{FileSink, Mode};
use partwise::source::{Next, Source};

/// Five rows, one each second.
struct Ticks {
    clock: Arc<dyn Clock>,
    started: Micros,
    made: i64,
}

fn schema() -> SchemaRef {
    let columns = [("tick", DataType::Int64), ("message", DataType::Utf8)];
    Arc::new(Schema::new(columns.map(|(name, kind)| Field::new(name, kind, false)).to_vec()))
}

impl Source for Ticks {
    fn open(&mut self, _saved: &State) -> Result<SchemaRef> {
        self.started = self.clock.now();
        Ok(schema())
    }

    fn poll(&mut self, wait: Duration) -> Result<Next> {
        if self.made == 5 {
            return Ok(Next::End);
        }
        if self.clock.now() < self.started + self.made * 1_000_000 {
            std::thread::sleep(wait);
            return Ok(Next::CaughtUp);
        }
        self.made += 1;
        let tick = Arc::new(Int64Array::from(vec![self.made]));
        let message = Arc::new(StringArray::from(vec![format!("row {}", self.made)]));
        Ok(Next::Chunk(Box::new(RecordBatch::try_new(schema(), vec![tick, message])?)))
    }

    // To go on after a crash, a source gives its position here and goes back to it in `open`. This
    // one starts anew each time, so each run overwrites the last.
    fn position(&mut self) -> Result<State> {
        Ok(State::new())
    }

    fn is_replayable(&self) -> bool {
        false
    }
}

pub(crate) fn sink(output: &str) -> Result<FileSink> {
    FileSink::builder(output).mode(Mode::Overwrite).build()
}

pub(crate) fn ticks(sink: FileSink) -> Job {
    let source = Ticks { clock: sink.clock().clone(), started: 0, made: 0 };
    Job::new(source, sink, JobOptions::default())
}

#[tokio::main]
async fn main() -> Result<()> {
    let output = std::env::args().nth(1).unwrap_or("out/ticks.csv".into());
    println!("writing {output}");
    ticks(sink(&output)?).run().await.map(drop)
}
