//! Query state as checkpoints hold it: a JSON header, and columns as Arrow IPC streams.

use std::io::Read;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::DataType;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use bytes::Bytes;
use datafusion::DATAFUSION_VERSION;
use serde::{Deserialize, Serialize};

use crate::checkpoint::State;
use crate::{Error, ErrorKind, Result};

const HEADER: &str = "query/header";
const FORMAT: u32 = 1;

/// Says what the saved columns mean.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Header {
    format: u32,
    datafusion: String,
    /// `windows`, as they are cut, or `running totals`.
    operator: String,
    /// The keys and aggregates, in DataFusion's words.
    expressions: Vec<String>,
    /// The types of the keys and of the accumulators' states, for a person. IPC has them too.
    types: Vec<String>,
}

impl Header {
    pub fn new(operator: String, expressions: Vec<String>, types: &[DataType]) -> Self {
        let types = types.iter().map(DataType::to_string).collect();
        Self { format: FORMAT, datafusion: DATAFUSION_VERSION.into(), operator, expressions, types }
    }

    pub fn save(&self, state: &mut State) {
        let json = serde_json::to_vec(self).expect("text and numbers can be written as JSON");
        state.insert(HEADER.into(), json.into());
    }

    /// Fails unless the query state in `state`, if any, is that of the operator with this header.
    pub fn check(wanted: Option<&Self>, state: &State) -> Result<()> {
        let Some(json) = state.get(HEADER) else { return Ok(()) };
        let saved: serde_json::Value = serde_json::from_slice(json).map_err(damaged)?;
        if saved["format"] != FORMAT {
            let problem = format!("the saved query state has format {}", saved["format"]);
            return Err(
                Error::corrupt(problem).with_help("run the partwise that wrote it, or a newer one")
            );
        }
        let saved: Self = serde_json::from_value(saved).map_err(damaged)?;
        let fits = wanted.is_some_and(|wanted| {
            // Another DataFusion may word the same expressions differently.
            let is_same_text = wanted.expressions == saved.expressions
                || (wanted.datafusion != saved.datafusion
                    && wanted.expressions.len() == saved.expressions.len());
            wanted.operator == saved.operator && is_same_text
        });
        if fits {
            return Ok(());
        }
        let found = format!("{} of {}", saved.operator, saved.expressions.join(", "));
        Err(incompatible(&format!("it holds {found}, saved with DataFusion {}", saved.datafusion)))
    }
}

fn incompatible(reason: &str) -> Error {
    Error::conflict(format!("the saved query state does not fit this query: {reason}")).with_help(
        "go back to the query that saved it, or start a new job with --job NAME or another output",
    )
}

fn damaged(error: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::wrap(ErrorKind::Corrupt, error).context("the saved query state is damaged")
}

pub(super) fn encode(columns: &[ArrayRef]) -> Result<Bytes> {
    let named = columns.iter().enumerate().map(|(i, c)| (i.to_string(), c.clone(), true));
    let batch = RecordBatch::try_from_iter_with_nullable(named)?;
    let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
    writer.write(&batch)?;
    Ok(writer.into_inner()?.into())
}

/// Reads what [`encode`] wrote, which must have these types.
pub(super) fn decode(bytes: impl Read, types: &[DataType]) -> Result<Vec<ArrayRef>> {
    let batch = StreamReader::try_new(bytes, None).map_err(damaged)?.next();
    let batch = batch.ok_or_else(|| Error::corrupt("the saved query state is cut short"))?;
    let columns = batch.map_err(damaged)?.columns().to_vec();
    let found: Vec<_> = columns.iter().map(|column| column.data_type().clone()).collect();
    let is_alike = |(a, b): (&DataType, &DataType)| a.equals_datatype(b);
    if found.len() != types.len() || !found.iter().zip(types).all(is_alike) {
        return Err(incompatible(&format!("it has the types {found:?}, not {types:?}")));
    }
    crate::fit::arrays(columns, types)
}

/// The values of a numbered series, in order.
pub(super) fn series<'a>(state: &'a State, name: &'a str) -> impl Iterator<Item = &'a Bytes> {
    (0..).map_while(move |number: usize| state.get(&format!("query/{name}/{number}")))
}

pub(super) fn save_series<'a>(
    state: &mut State,
    name: &str,
    values: impl Iterator<Item = &'a Bytes>,
) {
    for (number, value) in values.enumerate() {
        state.insert(format!("query/{name}/{number}"), value.clone());
    }
}

/// How many saved values of these sizes can stay as they are when one of `added` rows joins them.
///
/// The rest are merged with it. Sizes then at least halve from each value to the next, so there are
/// few values, and a row is written again only a few times however many checkpoints follow.
pub(super) fn unchanged(sizes: &[usize], mut added: usize) -> usize {
    let mut kept = sizes.len();
    while kept > 0 && sizes[kept - 1] <= 2 * added {
        kept -= 1;
        added += sizes[kept];
    }
    kept
}
