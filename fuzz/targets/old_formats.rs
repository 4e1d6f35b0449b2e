#![no_main]

#[path = "../../tests/bad_bytes/targets.rs"]
mod targets;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    targets::old_formats(input);
});
