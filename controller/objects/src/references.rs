//! Where a pod's spec names ConfigMaps and Secrets that its containers read.

use serde_json::Value;

use crate::Kind;
use crate::json::list;

/// Each with the JSON pointer, within the spec, of its name.
pub fn of(spec: &Value) -> Vec<(Kind, String)> {
    let indexed = |at: &str| {
        let count = spec.pointer(at).map_or(0, |items| list(items).len());
        Vec::from_iter((0..count).map(|index| format!("{at}/{index}")))
    };
    let mut pairs = Vec::new();
    for container in [indexed("/initContainers"), indexed("/containers")].concat() {
        for at in indexed(&format!("{container}/env")) {
            pairs.push((at, ["valueFrom/configMapKeyRef/name", "valueFrom/secretKeyRef/name"]));
        }
        for at in indexed(&format!("{container}/envFrom")) {
            pairs.push((at, ["configMapRef/name", "secretRef/name"]));
        }
    }
    for volume in indexed("/volumes") {
        for at in indexed(&format!("{volume}/projected/sources")) {
            pairs.push((at, ["configMap/name", "secret/name"]));
        }
        pairs.push((volume, ["configMap/name", "secret/secretName"]));
    }
    let both = pairs.iter().flat_map(|(at, rests)| {
        [Kind::ConfigMap, Kind::Secret].into_iter().zip(rests.map(|rest| format!("{at}/{rest}")))
    });
    both.filter(|(_, pointer)| spec.pointer(pointer).is_some_and(Value::is_string)).collect()
}
