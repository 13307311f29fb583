//! A file of objects, from its bytes to what is stored and printed.

use jiff::Timestamp;
use serde_json::Value;
use skerry_objects::{Kind, admit, manifest, table};

pub(crate) fn check(input: &[u8]) -> bool {
    let Ok(documents) = manifest::parse(input) else { return false };
    for document in &documents {
        let yaml = manifest::to_yaml(&document.value);
        assert_eq!(manifest::parse_value(yaml.as_bytes()).unwrap(), document.value, "{yaml}");
        if let Ok(kind) = Kind::of(&document.value) {
            stores(kind, document.value.clone(), None);
        }
    }
    !documents.is_empty()
}

/// A refusal gives a reason. What is admitted can be shown, and is unchanged by a second admission.
pub(crate) fn stores(kind: Kind, object: Value, old: Option<&Value>) {
    match admit(kind, object, old) {
        Ok(first) => {
            table::row(kind, &first.object, true, Timestamp::UNIX_EPOCH);
            let second = admit(kind, first.object.clone(), Some(&first.object));
            assert_eq!(second.unwrap().object, first.object);
        }
        Err(problems) => assert!(!problems.is_empty()),
    }
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let files = crate::samples("manifests", "yaml");
    let mut seeds: Vec<Vec<u8>> =
        files.iter().flat_map(|file| file.split("\n---\n")).map(Into::into).collect();
    let config =
        r#"{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"a"},"data":{"k":"v"}}"#;
    let utf16 = "\u{feff}".encode_utf16().chain(config.encode_utf16()).flat_map(u16::to_le_bytes);
    seeds.extend([
        utf16.collect(),
        format!(r#"{{"kind":"List","items":[{config}]}}"#).into(),
        "a: &x {b: [0644, 1e3, ~, !!str 1, '\\n']}\r\nc: {<<: *x}\r\nd: |+\r\n  e\r\n".into(),
    ]);
    seeds
}
