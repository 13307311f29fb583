#![no_main]

use skerry_parsers::HTTPS;

libfuzzer_sys::fuzz_target!(init: HTTPS.sow(), |input: &[u8]| {
    (HTTPS.check)(input);
});
