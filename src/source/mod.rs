//! Replayable inputs and their positions.

mod batches;
mod builder;
mod compression;
mod content;
mod contract;
#[cfg(feature = "datafusion")]
mod declared;
#[cfg(test)]
mod dialect_tests;
mod files;
mod framer;
#[cfg(any(fuzzing, test))]
pub(crate) mod fuzz;
#[cfg(feature = "kafka")]
pub mod kafka;
mod raw_chunk;
mod rejects;
mod sniffer;
mod stdin;
#[cfg(feature = "tables")]
mod table;

pub use batches::{BatchSender, BatchSource};
pub use builder::FileSourceBuilder;
pub use contract::{Backlog, Chunk, Next, Progress, Source};
#[cfg(feature = "datafusion")]
pub(crate) use declared::DeclaredReader;
pub use files::FileSource;
pub use rejects::reject_line;
pub use stdin::StdinSource;

use crate::checkpoint::State;
pub use crate::decode::{
    BadRow, Decoded, InputFormat, InputOptions, OnChangedFile, OnEqualFile, OnNewColumn,
    OptionalChar, Place,
};
use crate::options::Setting;
use crate::{Error, Result};

/// The source for the command's inputs: stdin for `-`, a Delta or Iceberg table, or else files, folders and globs.
///
/// Nothing under `output` is read.
pub fn open_inputs(
    inputs: Vec<String>,
    options: &InputOptions,
    store_options: &[Setting],
    output: Option<&str>,
) -> Result<Box<dyn Source>> {
    match inputs.iter().any(|input| input == "-") {
        true if inputs.len() == 1 => Ok(Box::new(StdinSource::new(options.clone()))),
        true => Err(Error::bad_config("stdin (-) cannot be read together with other inputs")
            .with_help("run one job for each, with --job NAME if they share the output")),
        false
            if let [path] = &inputs[..]
                && std::fs::metadata(path)
                    .is_ok_and(|found| !found.is_file() && !found.is_dir()) =>
        {
            // A named pipe, or a shell's `<(command)`, can be read only once.
            let pipe = std::fs::File::open(path).map_err(|e| Error::from(e).context(path))?;
            Ok(Box::new(StdinSource::with_reader(path, pipe, options.clone())))
        }
        false => {
            #[cfg(feature = "tables")]
            if let [input] = &inputs[..]
                && let Some(table) = table::TableSource::detect(input, options, store_options)?
            {
                return Ok(Box::new(table));
            }
            let files = FileSource::new(inputs, options.clone());
            let files = files.with_store_options(store_options.to_vec());
            Ok(Box::new(output.into_iter().fold(files, FileSource::excluding)))
        }
    }
}

/// What is left of a position without one source's own keys. A source hands that on, so that a job
/// which reads a file once does not lose its place in a topic, nor the other way round.
fn without_keys(saved: &State, prefix: &str) -> State {
    let foreign = saved.iter().filter(|(key, _)| !key.starts_with(prefix));
    foreign.map(|(key, value)| (key.clone(), value.clone())).collect()
}
