//! What a manifest says about a pod's topics, its outbox and its devices.

use serde_json::Value;
use skerry_protocol::edge::{RESOURCE_PREFIX, check_filter};

use crate::quantity::Quantity;
use crate::text::quoted;
use crate::variables::with_samples;

const MAX_GRANTS: usize = 16;
const DEFAULT_BYTES: u64 = 16 << 20;
/// A few of the largest messages.
const MIN_BYTES: u64 = 64 << 10;

fn entries(annotation: &str) -> impl Iterator<Item = &str> {
    annotation.split([',', '\n']).map(str::trim).filter(|entry| !entry.is_empty())
}

/// Of an annotation whose variables have their values. One that a label has spoilt is left out.
pub fn filters(annotation: &str) -> Vec<String> {
    entries(annotation)
        .filter(|it| check_filter(it).is_ok() && !it.contains("$("))
        .map(str::to_owned)
        .collect()
}

pub(crate) fn check_filters(annotation: &str) -> Result<(), String> {
    if entries(annotation).count() > MAX_GRANTS {
        return Err(format!("may list at most {MAX_GRANTS} topics"));
    }
    entries(annotation).try_for_each(|entry| {
        let why = match with_samples(entry, "x") {
            Ok(_) if entry.contains('*') => {
                Err("the wildcards are + for one level and # for the rest")
            }
            sample => sample.and_then(|sample| check_filter(&sample)),
        };
        why.map_err(|why| format!("{}: {why}", quoted(entry)))
    })
}

/// Its size, and whether it refuses when it is full.
pub fn outbox(annotation: &str) -> Result<(u64, bool), &'static str> {
    let (mut bytes, mut refuses) = (None, None);
    for word in entries(annotation).flat_map(str::split_whitespace) {
        let size = word.parse::<Quantity>().ok().and_then(|it| u64::try_from(it.value()).ok());
        let is_new = match (word, size) {
            ("drop-oldest" | "refuse", _) => refuses.replace(word == "refuse").is_none(),
            (_, Some(size @ MIN_BYTES..)) => bytes.replace(size).is_none(),
            _ => false,
        };
        if !is_new {
            return Err(
                "must be a size of at least 64Ki, drop-oldest or refuse, or both, as in \"32Mi, refuse\"",
            );
        }
    }
    Ok((bytes.unwrap_or(DEFAULT_BYTES), refuses.unwrap_or(false)))
}

/// The names of those that a container asks for.
pub fn devices(container: &Value) -> impl Iterator<Item = &str> {
    let limits = container["resources"]["limits"].as_object().into_iter().flatten();
    let is_asked = |amount: &Value| {
        amount.as_str().and_then(|it| it.parse().ok()).is_some_and(|it: Quantity| it.value() > 0)
    };
    limits
        .filter(move |(_, amount)| is_asked(amount))
        .filter_map(|(name, _)| name.strip_prefix(RESOURCE_PREFIX))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn grants_and_outboxes() {
        assert_eq!(check_filters("readings/$(node.name)/#,\n alarms,"), Ok(()));
        for (bad, why) in [
            ("a/*", "wildcards"),
            ("/a", "within its namespace"),
            ("a/$(pod.name)", "variables"),
            ("a b#", "whole level"),
        ] {
            assert!(check_filters(bad).unwrap_err().contains(why), "{bad}");
        }
        assert_eq!(filters("a/+, b//c, $(node.labels.x)"), ["a/+"]);
        assert_eq!(
            ["", "refuse", "1Mi drop-oldest"].map(outbox),
            [Ok((16 << 20, false)), Ok((16 << 20, true)), Ok((1 << 20, false))]
        );
        assert!(
            ["16", "16m", "1Mi, 2Mi", "drop", "refuse, drop-oldest"]
                .iter()
                .all(|it| outbox(it).is_err())
        );
    }
}
