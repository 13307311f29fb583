#![no_main]

use skerry_parsers::MANIFESTS;

libfuzzer_sys::fuzz_target!(init: MANIFESTS.sow(), |input: &[u8]| {
    (MANIFESTS.check)(input);
});
