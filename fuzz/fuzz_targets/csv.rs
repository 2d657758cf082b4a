//! Dialects, framing, the scan, inference, numbers, dates and `--schema`.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    partwise::decode::fuzz_decode(partwise::decode::InputFormat::Csv, bytes);
});
