#![no_main]

use skerry_parsers::MESSAGES;

libfuzzer_sys::fuzz_target!(init: MESSAGES.sow(), |input: &[u8]| {
    (MESSAGES.check)(input);
});
