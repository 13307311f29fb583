//! Which groups, versions and resources there are.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::accept::Accept;
use super::response::{self, Response};
use super::served::{Served, versions};

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

/// The release of Kubernetes whose API this follows, which charts and clients compare with.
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

pub(super) fn document(resources: &[Served], path: &[&str], accept: Accept) -> Option<Response> {
    let groups = |core: bool| {
        let mut seen = BTreeSet::new();
        resources
            .iter()
            .map(Served::group)
            .filter(move |it| it.is_empty() == core && seen.insert(*it))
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

fn group(resources: &[Served], name: &str) -> Option<Value> {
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

fn resource_list(resources: &[Served], group: &str, version: &str) -> Option<Value> {
    let mut entries = Vec::new();
    let members = || resources.iter().filter(|it| it.group() == group && it.version() == version);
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
        "groupVersion": members().next()?.api_version,
        "resources": entries,
    }))
}

fn aggregated(resources: &[Served], group: &str) -> Value {
    let resource = |it: &Served| {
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
        let members = resources.iter().filter(|it| it.group() == group && it.version() == version);
        let members: Value = members.map(resource).collect();
        json!({ "version": version, "resources": members, "freshness": "Current" })
    });
    json!({ "metadata": { "name": group }, "versions": versions.collect::<Value>() })
}
