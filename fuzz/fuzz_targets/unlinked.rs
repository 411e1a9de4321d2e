#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| kpack::internals::properties::unlinked(data));
