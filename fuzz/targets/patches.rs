#![no_main]

use skerry_parsers::PATCHES;

libfuzzer_sys::fuzz_target!(init: PATCHES.sow(), |input: &[u8]| {
    (PATCHES.check)(input);
});
