//! Which groups, versions and resources there are.

use serde_json::{Value, json};
use skerry_objects::{Kind, Status};
use skerry_protocol::api::{Method, Request};

use super::accept::Accept;
use super::response::{self, Response};

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";
const METRICS: &str = "metrics.k8s.io";
const READ: &[&str] = &["get", "list"];
const EDIT: &[&str] = &["get", "patch", "update"];
const CONNECT: &[&str] = &["create", "get"];
const PROXY: &[&str] = &["create", "delete", "get", "patch", "update"];
const ALL: &[&str] =
    &["create", "delete", "deletecollection", "get", "list", "patch", "update", "watch"];

/// One resource, in one version.
#[derive(Default)]
pub(super) struct Resource {
    pub group: String,
    pub version: String,
    pub kind: String,
    pub plural: String,
    pub singular: String,
    pub short_names: Vec<String>,
    pub categories: Vec<String>,
    pub namespaced: bool,
    pub verbs: &'static [&'static str],
    pub subresources: Vec<&'static str>,
}

pub(super) fn version() -> Value {
    json!({
        "major": "1",
        "minor": "34",
        "gitVersion": concat!("v1.34.0+skerry.", env!("CARGO_PKG_VERSION")),
        "gitCommit": "",
        "gitTreeState": "",
        "buildDate": "",
        "goVersion": "",
        "compiler": "rustc",
        "platform": format!("{}/{}", std::env::consts::OS, std::env::consts::ARCH),
    })
}

fn resources() -> Vec<Resource> {
    let stored = Kind::ALL.iter().map(|&kind| Resource {
        group: kind.group().into(),
        version: kind.api_version().rsplit('/').next().unwrap_or_default().into(),
        kind: kind.name().into(),
        plural: kind.plural().into(),
        singular: kind.singular().into(),
        short_names: kind.short_names().iter().map(|&name| name.into()).collect(),
        categories: matches!(kind, Kind::Pod | Kind::Service | Kind::Deployment | Kind::ReplicaSet)
            .then(|| "all".into())
            .into_iter()
            .collect(),
        namespaced: kind.namespaced(),
        verbs: ALL,
        subresources: if kind == Kind::Pod { vec!["log"] } else { Vec::new() },
    });
    let metrics = [Kind::Node, Kind::Pod].map(|kind| Resource {
        group: METRICS.into(),
        version: "v1beta1".into(),
        kind: format!("{kind}Metrics"),
        plural: kind.plural().into(),
        namespaced: kind.namespaced(),
        verbs: READ,
        ..Resource::default()
    });
    stored.chain(metrics).collect()
}

/// `None` for a path that is not one of discovery.
pub(super) fn answer(request: &Request, accept: Accept) -> Option<Result<Response, Status>> {
    let parts: Vec<_> = request.path.trim_end_matches('/').split('/').skip(1).collect();
    if request.method != Method::Get
        || !matches!(parts[..], ["api"] | ["api" | "apis", _] | ["apis"] | ["apis", _, _])
    {
        return None;
    }
    Some(document(&resources(), &parts, accept).ok_or_else(response::not_found))
}

fn document(resources: &[Resource], path: &[&str], accept: Accept) -> Option<Response> {
    let groups = |core: bool| {
        let names = distinct(resources.iter().map(|it| it.group.as_str()));
        names.into_iter().filter(move |name| name.is_empty() == core)
    };
    let document = match *path {
        [root] if accept == Accept::Discovery => {
            let items: Value = groups(root == "api").map(|it| aggregated(resources, it)).collect();
            let (version, kind) = ("apidiscovery.k8s.io/v2", "APIGroupDiscoveryList");
            let list =
                json!({ "apiVersion": version, "kind": kind, "metadata": {}, "items": items });
            return Some(response::new(200, AGGREGATED, response::whole(list.to_string())));
        }
        ["api"] => {
            json!({ "kind": "APIVersions", "versions": ["v1"], "serverAddressByClientCIDRs": [] })
        }
        ["apis"] => {
            let groups: Value = groups(false).filter_map(|name| group(resources, name)).collect();
            json!({ "apiVersion": "v1", "kind": "APIGroupList", "groups": groups })
        }
        ["apis", name] => group(resources, name)?,
        ["api", version] => resource_list(resources, "", version)?,
        ["apis", name, version] if !name.is_empty() => resource_list(resources, name, version)?,
        _ => return None,
    };
    Some(response::json(&document))
}

/// In the order in which they first appear, which is the order in which clients prefer them.
fn distinct<'a>(words: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let mut seen = std::collections::BTreeSet::new();
    words.filter(|word| seen.insert(*word)).collect()
}

fn versions<'a>(resources: &'a [Resource], group: &str) -> Vec<&'a str> {
    distinct(resources.iter().filter(|it| it.group == group).map(|it| it.version.as_str()))
}

fn group(resources: &[Resource], name: &str) -> Option<Value> {
    let entry =
        |version| json!({ "groupVersion": format!("{name}/{version}"), "version": version });
    let versions: Vec<_> = versions(resources, name).into_iter().map(entry).collect();
    Some(json!({
        "apiVersion": "v1",
        "kind": "APIGroup",
        "name": name,
        "preferredVersion": versions.first()?,
        "versions": versions,
    }))
}

fn resource_list(resources: &[Resource], group: &str, version: &str) -> Option<Value> {
    let mut entries = Vec::new();
    let members = || resources.iter().filter(|it| it.group == group && it.version == version);
    for it in members() {
        entries.push(json!({
            "name": it.plural,
            "singularName": it.singular,
            "namespaced": it.namespaced,
            "kind": it.kind,
            "verbs": it.verbs,
            "shortNames": it.short_names,
            "categories": it.categories,
        }));
        for name in &it.subresources {
            let (mut entry, verbs) = it.subresource(name);
            entry["name"] = format!("{}/{name}", it.plural).into();
            entry["singularName"] = "".into();
            entry["namespaced"] = it.namespaced.into();
            entry["verbs"] = verbs.into();
            entries.push(entry);
        }
    }
    Some(json!({
        "apiVersion": "v1",
        "kind": "APIResourceList",
        "groupVersion": members().next()?.api_version(),
        "resources": entries,
    }))
}

fn aggregated(resources: &[Resource], group: &str) -> Value {
    let resource = |it: &Resource| {
        let subresources = it.subresources.iter().map(|name| {
            let (kind, verbs) = it.subresource(name);
            json!({ "subresource": name, "responseKind": kind, "verbs": verbs })
        });
        json!({
            "resource": it.plural,
            "singularResource": it.singular,
            "responseKind": it.group_version_kind(),
            "scope": if it.namespaced { "Namespaced" } else { "Cluster" },
            "verbs": it.verbs,
            "shortNames": it.short_names,
            "categories": it.categories,
            "subresources": subresources.collect::<Value>(),
        })
    };
    let versions = versions(resources, group).into_iter().map(|version| {
        let members = resources.iter().filter(|it| it.group == group && it.version == version);
        let members: Value = members.map(resource).collect();
        json!({ "version": version, "resources": members, "freshness": "Current" })
    });
    json!({ "metadata": { "name": group }, "versions": versions.collect::<Value>() })
}

impl Resource {
    pub(super) fn api_version(&self) -> String {
        format!("{}/{}", self.group, self.version).trim_start_matches('/').to_owned()
    }

    pub(super) fn group_version_kind(&self) -> Value {
        json!({ "group": self.group, "version": self.version, "kind": self.kind })
    }

    /// Its group, version and kind, and its verbs.
    fn subresource(&self, name: &str) -> (Value, &'static [&'static str]) {
        let other = |group, kind: &str| json!({ "group": group, "version": "v1", "kind": kind });
        match name {
            "scale" => (other("autoscaling", "Scale"), EDIT),
            "eviction" => (other("policy", "Eviction"), &["create"]),
            "token" => (other("authentication.k8s.io", "TokenRequest"), &["create"]),
            "exec" => (other("", "PodExecOptions"), CONNECT),
            "portforward" => (other("", "PodPortForwardOptions"), CONNECT),
            "proxy" => (other("", &format!("{}ProxyOptions", self.kind)), PROXY),
            "log" => (self.group_version_kind(), &["get"]),
            _ => (self.group_version_kind(), EDIT),
        }
    }
}
