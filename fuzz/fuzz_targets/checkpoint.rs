//! Entries of the checkpoint log.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    partwise::checkpoint::fuzz_decode(bytes);
});
