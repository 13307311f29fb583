#![no_main]

use skerry_parsers::WORDS;

libfuzzer_sys::fuzz_target!(init: WORDS.sow(), |input: &[u8]| {
    (WORDS.check)(input);
});
