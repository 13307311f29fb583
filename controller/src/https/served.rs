//! Everything that clients can ask for by the name of a resource, as discovery and OpenAPI list it.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use skerry_objects::{Catalog, Kind, Resource};

use super::absent;
use crate::api::metrics;

const CREATE: &[&str] = &["create"];
const EDIT: &[&str] = &["get", "patch", "update"];
const CONNECT: &[&str] = &["create", "get"];
const PROXY: &[&str] = &["create", "delete", "get", "patch", "update"];

/// Questions that are posted and answered, and never stored.
const REVIEWS: [(&str, &str); 6] = [
    ("authentication.k8s.io/v1", "SelfSubjectReview"),
    ("authentication.k8s.io/v1", "TokenReview"),
    ("authorization.k8s.io/v1", "LocalSubjectAccessReview"),
    ("authorization.k8s.io/v1", "SelfSubjectAccessReview"),
    ("authorization.k8s.io/v1", "SelfSubjectRulesReview"),
    ("authorization.k8s.io/v1", "SubjectAccessReview"),
];

/// One resource, in one version.
#[derive(Default)]
pub(super) struct Served {
    pub api_version: String,
    pub kind: String,
    pub plural: String,
    pub singular: String,
    pub short_names: Vec<String>,
    pub categories: Vec<String>,
    pub namespaced: bool,
    pub verbs: Vec<String>,
    pub subresources: Vec<&'static str>,
    /// `None` for what is not kept in the store.
    pub stored: Option<Resource>,
}

/// Built-in groups come first, since a name that two groups have means the earlier one's.
pub(super) fn all(catalog: &Catalog) -> Vec<Served> {
    let mut all: Vec<_> = catalog.resources().map(Served::stored).collect();
    all.extend(REVIEWS.map(|(api_version, kind)| Served {
        api_version: api_version.into(),
        kind: kind.into(),
        plural: format!("{}s", kind.to_lowercase()),
        singular: kind.to_lowercase(),
        namespaced: kind.starts_with("Local"),
        verbs: owned(CREATE),
        ..Served::default()
    }));
    all.extend([Kind::Node, Kind::Pod].map(|kind| Served {
        api_version: metrics::API_VERSION.into(),
        kind: format!("{kind}Metrics"),
        plural: kind.plural().into(),
        namespaced: kind.namespaced(),
        verbs: owned(&["get", "list"]),
        ..Served::default()
    }));
    all.extend(absent::KINDS.map(|(kind, api_version, namespaced)| Served {
        api_version: api_version.into(),
        kind: kind.into(),
        plural: absent::plural(kind),
        singular: kind.to_lowercase(),
        namespaced,
        verbs: owned(&["list"]),
        ..Served::default()
    }));
    all.sort_by_key(Served::is_custom);
    all
}

/// Of one group, from the one that clients should prefer.
pub(super) fn versions<'a>(all: &'a [Served], group: &str) -> Vec<&'a str> {
    let mut seen = BTreeSet::new();
    let versions = all.iter().filter(|it| it.group() == group).map(Served::version);
    versions.filter(|version| seen.insert(*version)).collect()
}

fn owned(words: &[&str]) -> Vec<String> {
    words.iter().map(|&word| word.to_owned()).collect()
}

impl Served {
    fn stored(resource: Resource) -> Self {
        let kind = resource.kind;
        let mut subresources = match kind {
            Kind::Pod => vec!["eviction", "exec", "log", "portforward", "proxy"],
            Kind::Service => vec!["proxy"],
            Kind::ServiceAccount => vec!["token"],
            _ => Vec::new(),
        };
        subresources.extend(resource.has_scale().then_some("scale"));
        subresources.extend(resource.has_status().then_some("status"));
        Self {
            api_version: kind.api_version().into(),
            kind: kind.name().into(),
            plural: kind.plural().into(),
            singular: resource.singular().into(),
            short_names: owned(&resource.short_names()),
            categories: owned(&resource.categories()),
            namespaced: kind.namespaced(),
            verbs: owned(resource.verbs()),
            subresources,
            stored: Some(resource),
        }
    }

    pub(super) fn is_custom(&self) -> bool {
        self.stored.as_ref().is_some_and(|resource| matches!(resource.kind, Kind::Custom(_)))
    }

    pub(super) fn group(&self) -> &str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }

    pub(super) fn version(&self) -> &str {
        self.api_version.rsplit('/').next().unwrap_or_default()
    }

    /// Such as `api/v1` or `apis/apps/v1`.
    pub(super) fn root(&self) -> String {
        format!("{}/{}", if self.group().is_empty() { "api" } else { "apis" }, self.api_version)
    }

    pub(super) fn group_version_kind(&self) -> Value {
        json!({ "group": self.group(), "version": self.version(), "kind": self.kind })
    }

    /// Its group, version and kind, and its verbs.
    pub(super) fn subresource(&self, name: &str) -> (Value, &'static [&'static str]) {
        let other = |group, kind: &str| json!({ "group": group, "version": "v1", "kind": kind });
        match name {
            "scale" => (other("autoscaling", "Scale"), EDIT),
            "eviction" => (other("policy", "Eviction"), CREATE),
            "token" => (other("authentication.k8s.io", "TokenRequest"), CREATE),
            "exec" => (other("", "PodExecOptions"), CONNECT),
            "portforward" => (other("", "PodPortForwardOptions"), CONNECT),
            "proxy" => (other("", &format!("{}ProxyOptions", self.kind)), PROXY),
            "log" => (self.group_version_kind(), &["get"]),
            _ => (self.group_version_kind(), EDIT),
        }
    }
}
