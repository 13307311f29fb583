//! Objects and helpers that the tests of several modules share.

use serde_json::Value;

use crate::{Admitted, Kind, Problem, admit, manifest};

pub(crate) fn yaml(text: &str) -> Value {
    manifest::parse(text.as_bytes())
        .unwrap_or_else(|error| panic!("{error}\n{text}"))
        .remove(0)
        .value
}

/// `base` with a fragment of flow-style YAML merged over it.
pub(crate) fn with(mut base: Value, fragment: &str) -> Value {
    json_patch::merge(&mut base, &yaml(&format!("{{{fragment}}}")));
    base
}

pub(crate) fn object(kind: Kind, fragment: &str) -> Value {
    with(
        yaml(&format!(
            "{{apiVersion: {}, kind: {kind}, metadata: {{name: web}}}}",
            kind.api_version()
        )),
        fragment,
    )
}

/// A pod with `container` among its one container's fields and `spec` among its own.
pub(crate) fn pod(container: &str, spec: &str) -> Value {
    let container = with(yaml("{name: main, image: 'hello:1'}"), container);
    object(Kind::Pod, &format!("spec: {{containers: [{container}], {spec}}}"))
}

pub(crate) fn deployment(spec: &str) -> Value {
    let template = format!("{{metadata: {{labels: {{app: web}}}}, spec: {}}}", pod("", "")["spec"]);
    let base = object(
        Kind::Deployment,
        &format!("spec: {{selector: {{matchLabels: {{app: web}}}}, template: {template}}}"),
    );
    with(base, &format!("spec: {{{spec}}}"))
}

pub(crate) fn service(spec: &str) -> Value {
    with(
        object(Kind::Service, "spec: {selector: {app: web}, ports: [{port: 80}]}"),
        &format!("spec: {{{spec}}}"),
    )
}

pub(crate) fn try_admit(object: Value, old: Option<&Value>) -> Result<Admitted, Vec<Problem>> {
    admit(Kind::of(&object).unwrap(), object, old)
}

/// Admits an object, and shows on the way that admitting is idempotent.
pub(crate) fn admitted(object: Value, old: Option<&Value>) -> Admitted {
    let first = try_admit(object, old).unwrap();
    for old in [None, Some(&first.object)] {
        assert_eq!(try_admit(first.object.clone(), old).unwrap().object, first.object);
    }
    first
}

pub(crate) fn stored(object: Value) -> Value {
    admitted(object, None).object
}
