//! A patch, taken as each of the five ways to change an object.

use std::sync::LazyLock;

use serde_json::Value;
use skerry_objects::managed::{self, Writer};
use skerry_objects::patch::{self, PatchType};
use skerry_objects::{Kind, Resource, Schema, admit, manifest};

use crate::manifests::stores;

const KIND: Kind = Kind::Deployment;
const STORED: &str = "{apiVersion: apps/v1, kind: Deployment, metadata: {name: a, finalizers: [x.io/a]}, \
    spec: {selector: {matchLabels: {app: a}}, template: {metadata: {labels: {app: a}}, spec: {\
    containers: [{name: main, image: 'a:v1', env: [{name: A, value: b}], ports: [{containerPort: 80}]}], \
    volumes: [{name: v, emptyDir: {}}]}}}}";

static LIVE: LazyLock<(Value, Schema)> = LazyLock::new(|| {
    let object = manifest::parse_value(STORED.as_bytes()).unwrap();
    (admit(KIND, object, None).unwrap().object, Resource::from(KIND).schema())
});

pub(crate) fn check(input: &[u8]) -> bool {
    let Ok(change) = manifest::parse_value(input) else { return false };
    let (live, schema) = &*LIVE;
    let mut results = Vec::new();
    for how in [PatchType::Json, PatchType::Merge, PatchType::Strategic] {
        let result = patch::apply(KIND, how, live, &change);
        if let (Ok(once), PatchType::Merge) = (&result, how) {
            assert_eq!(&patch::apply(KIND, how, once, &change).unwrap(), once);
        }
        results.push(result);
    }
    if change.is_object() && schema.decode(change.clone()).is_ok() {
        results.push(patch::three_way(KIND, Some(live), &change));
        let writer = Writer { manager: "a", subresource: "", now: "2026-01-01T00:00:00Z" };
        results.push(managed::apply(schema, writer, Some(live), &change, true).map(|it| it.0));
    }
    let mut patched = Vec::new();
    for result in results {
        match result {
            Ok(object) if !patched.contains(&object) => patched.push(object),
            Ok(_) => {}
            Err(status) => assert!((400..500).contains(&status.code), "{status:?}"),
        }
    }
    let is_well_formed = !patched.is_empty();
    for object in patched {
        assert!(object.is_object());
        stores(KIND, object, Some(live));
    }
    is_well_formed
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let pod = |spec: &str| format!("{{spec: {{template: {{spec: {{{spec}}}}}}}}}");
    let seeds = [
        STORED.to_owned(),
        "[{op: add, path: /spec/replicas, value: 3}, {op: remove, path: /metadata/finalizers/0}]"
            .into(),
        "[{op: copy, from: /spec, path: /a~1b}, {op: move, from: /a~1b, path: /status}]".into(),
        "[{op: test, path: /kind, value: Deployment}, {op: replace, path: '', value: {}}]".into(),
        "{metadata: {labels: {a: null}, $deleteFromPrimitiveList/finalizers: [x.io/a]}}".into(),
        "{spec: {strategy: {$retainKeys: [type], type: Recreate}}}".into(),
        "{metadata: {managedFields: [{manager: b, operation: Apply, fieldsV1: {'f:spec': {}}}]}}"
            .into(),
        pod("containers: [{name: main, env: [{name: A, $patch: delete}]}]"),
        pod(
            "$setElementOrder/containers: [{name: b}, {name: main}], containers: [{name: b, image: b}]",
        ),
        pod("volumes: [{$patch: replace}, {name: w, secret: {secretName: s}}]"),
    ];
    seeds.map(String::into_bytes).into()
}
