//! Custom resources: the kinds that CustomResourceDefinitions add.

pub(crate) mod columns;
pub(crate) mod conform;
pub(crate) mod definition;
mod formats;
mod kind;
pub(crate) mod rules;
mod structure;
pub(crate) mod validate;

use std::cmp::Reverse;
use std::sync::Arc;

use serde_json::Value;

pub use self::kind::CustomKind;
use crate::json::{list, text};
use crate::{Kind, Resource};

const PRESERVE: &str = "x-kubernetes-preserve-unknown-fields";
const EMBEDDED: &str = "x-kubernetes-embedded-resource";
const INT_OR_STRING: &str = "x-kubernetes-int-or-string";
pub(crate) const LIST_TYPE: &str = "x-kubernetes-list-type";
pub(crate) const LIST_KEYS: &str = "x-kubernetes-list-map-keys";
/// The fields that every object has, whatever its schema says.
const HEADER: [&str; 3] = ["apiVersion", "kind", "metadata"];

/// What is kept in memory of one version of a definition.
#[derive(Debug)]
pub(crate) struct Version {
    pub names: Value,
    /// Its entry in `versions`, without the schema.
    pub settings: Value,
    /// As text, which takes a tenth of the memory of a parsed one.
    pub schema: String,
    pub rules: rules::Compiled,
    pub stored_as: Kind,
    pub ending: bool,
}

/// One for each version, the preferred one first.
pub(crate) fn resources(definition: &Value) -> Vec<Resource> {
    let spec = &definition["spec"];
    let kind = |version: &Value| {
        let api_version = format!("{}/{}", text(&spec["group"]), text(&version["name"]));
        let (name, plural) = (text(&spec["names"]["kind"]), text(&spec["names"]["plural"]));
        CustomKind::new(&api_version, name, plural, spec["scope"] != "Cluster").map(Kind::Custom)
    };
    let versions = list(&spec["versions"]);
    let stored_as = versions.iter().find(|version| version["storage"] == true).and_then(kind);
    let resource = |version: &Value| {
        let mut settings = version.clone();
        let schema = settings.as_object_mut()?.remove("schema").unwrap_or_default();
        let custom = Version {
            names: spec["names"].clone(),
            settings,
            schema: schema["openAPIV3Schema"].to_string(),
            rules: rules::Compiled::default(),
            stored_as: stored_as?,
            ending: !definition["metadata"]["deletionTimestamp"].is_null(),
        };
        Some(Resource { kind: kind(version)?, custom: Some(Arc::new(custom)) })
    };
    let mut resources: Vec<_> = versions.iter().filter_map(resource).collect();
    resources.sort_by_key(|it| (Reverse(maturity(it.kind.version())), it.kind.version()));
    resources
}

/// Kubernetes prefers v2 to v1, that to v2beta1, that to v3alpha1, and that to any other name.
fn maturity(version: &str) -> Option<(u8, u32, u32)> {
    let numbers = version.strip_prefix('v')?;
    for (stage, word) in [(1, "beta"), (0, "alpha")] {
        if let Some((major, minor)) = numbers.split_once(word) {
            return Some((stage, major.parse().ok()?, minor.parse().ok()?));
        }
    }
    Some((2, numbers.parse().ok()?, 0))
}

/// The schema of an object's field, if the field has one of its own.
pub(crate) fn property<'a>(schema: &'a Value, name: &str) -> Option<&'a Value> {
    let others = Some(&schema["additionalProperties"]).filter(|others| others.is_object());
    schema["properties"].get(name).or(others)
}

#[cfg(test)]
mod tests;
