//! The fuzzers' checks, on a fixed series of mutations of their seeds.

use fastrand::Rng;
use skerry_parsers::{HTTPS, MANIFESTS, MESSAGES, PATCHES, STREAMS, Target, WORDS};

fn mutate(input: &mut Vec<u8>, other: &[u8], random: &mut Rng) {
    let at = random.usize(..=input.len());
    let span = at..input.len().min(at + random.usize(..4));
    let from = random.usize(..=other.len());
    let replacement = match random.u8(..4) {
        0 => Vec::new(),
        1 => span.clone().map(|_| random.u8(..)).collect(),
        2 => random.choice(b"\0\x01\x7f\xff\n ,.:=-09[]{}\"").into_iter().copied().collect(),
        _ => other[from..].iter().take(random.usize(..24)).copied().collect(),
    };
    input.splice(span, replacement);
}

fn holds(target: &Target, rounds: usize) {
    let (seeds, mut random) = ((target.seeds)(), Rng::with_seed(1));
    let mut well_formed = 0;
    for (round, seed) in seeds.iter().cycle().take(seeds.len() + rounds).enumerate() {
        let mut input = seed.clone();
        // The first pass takes the seeds as they are.
        for _ in 0..if round < seeds.len() { 0 } else { random.usize(1..4) } {
            mutate(&mut input, &seeds[random.usize(..seeds.len())], &mut random);
        }
        let outcome = std::panic::catch_unwind(|| (target.check)(&input));
        assert!(outcome.is_ok(), "the input was b\"{}\"", input.escape_ascii());
        well_formed += usize::from(round >= seeds.len() && matches!(outcome, Ok(true)));
    }
    // Mutations that a parser always takes, or never, would show little.
    assert!((rounds / 50..rounds).contains(&well_formed), "{well_formed} of {rounds}");
}

#[test]
fn any_protobuf_body_or_spdy_frame_is_read_or_refused() {
    holds(&HTTPS, 500);
}

#[test]
fn any_manifest_is_read_or_refused() {
    holds(&MANIFESTS, 500);
}

#[test]
fn any_envelope_or_message_is_read_or_refused() {
    holds(&MESSAGES, 5000);
}

#[test]
fn any_patch_is_applied_or_refused() {
    holds(&PATCHES, 500);
}

#[test]
fn streams_and_sessions_withstand_any_order_of_frames() {
    holds(&STREAMS, 300);
}

#[test]
fn any_selector_quantity_grant_or_token_is_read_or_refused() {
    holds(&WORDS, 5000);
}
