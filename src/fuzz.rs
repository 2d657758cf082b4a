//! The ways in for `cargo fuzz`. Each takes any bytes, and panics only on a fault of partwise.

use std::sync::LazyLock;

use serde::Deserialize;

use crate::checkpoint::State;
use crate::sink::Committable;
use crate::source::{FileSource, InputFormat, InputOptions, Source};

/// Dialects, framing, the scan, inference, numbers, dates and `--schema`.
pub fn csv(bytes: &[u8]) {
    crate::source::fuzz::read(InputFormat::Csv, bytes);
}

/// JSON in lines, in sequence and in arrays, with nested values and inference.
pub fn json(bytes: &[u8]) {
    crate::source::fuzz::read(InputFormat::Json, bytes);
}

/// A metastore's answer.
pub fn thrift(bytes: &[u8]) {
    crate::catalog::read_reply(bytes);
}

/// A committable; and a log entry, whatever its checksum, with the columns and files that it saves.
pub fn checkpoint(bytes: &[u8]) {
    static OPTIONS: LazyLock<InputOptions> = LazyLock::new(InputOptions::default);
    #[derive(Deserialize)]
    struct Unchecked {
        body: serde_json::Value,
    }
    let _ = Committable::from_bytes(bytes);
    let Ok(Unchecked { body }) = serde_json::from_slice(bytes) else { return };
    let state = crate::sink::read_entry(&crate::checkpoint::envelope::seal(&body));
    let of_source = |(key, value): (String, _)| Some((key.strip_prefix("source/")?.into(), value));
    let position: State = state.into_iter().flatten().filter_map(of_source).collect();
    let mut source = FileSource::new(Vec::new(), OPTIONS.clone());
    let _ = source.open(&position).and_then(|_| source.position());
}

#[test]
fn damaged_seeds_cause_no_panic() {
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
    let entry =
        "tests/fixtures/format-1/interrupted/_partwise/default/checkpoints/00000000000000000003";
    let seeds = [
        (
            csv as fn(&[u8]),
            [b"\0", &*std::fs::read(root.join("examples/data/orders.csv")).unwrap()].concat(),
        ),
        (json, b"\0{\"a\":[1,{\"b\":\"x\"}],\"c\":{\"d\":[2.5]}}\n".repeat(3)),
        (thrift, b"\x80\x01\0\x02\0\0\0\x01m\0\0\0\0\x0f\0\0\x08\0\0\0\x01abcd\0".into()),
        (checkpoint, std::fs::read(root.join(entry)).unwrap()),
    ];
    let mut rng = fastrand::Rng::with_seed(1);
    for (target, seed) in seeds {
        for _ in 0..200 {
            let mut bytes = seed.clone();
            bytes[rng.usize(..seed.len())] = seed[rng.usize(..seed.len())];
            target(&bytes);
        }
    }
}
