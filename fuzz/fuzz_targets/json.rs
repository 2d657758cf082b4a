//! JSON Lines, with nested values and inference.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    partwise::decode::fuzz_decode(partwise::decode::InputFormat::Json, bytes);
});
