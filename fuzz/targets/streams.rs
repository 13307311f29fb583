#![no_main]

use skerry_parsers::STREAMS;

libfuzzer_sys::fuzz_target!(init: STREAMS.sow(), |input: &[u8]| {
    (STREAMS.check)(input);
});
