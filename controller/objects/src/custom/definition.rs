//! The defaults and rules of a CustomResourceDefinition itself.

use std::collections::BTreeSet;

use serde_json::Value;

use super::kind::MAX_KINDS;
use super::rules::{self, MAX_RULES};
use super::{columns, resources, structure};
use crate::admit::defaults::{section, set};
use crate::json::{list, text};
use crate::problem::{Field, Report};
use crate::{Kind, jsonpath, names};

/// Served without a kind of their own in the store.
const OTHER_GROUPS: [&str; 3] = ["authentication.k8s.io", "authorization.k8s.io", "metrics.k8s.io"];
const APPROVAL: &str = "api-approved.kubernetes.io";
/// Each version's names stay in memory for good.
const MAX_VERSIONS: usize = 32;
/// Every column is evaluated for every row.
const MAX_COLUMNS: usize = 64;

pub(crate) fn defaults(definition: &mut Value) {
    let spec = section(definition, "spec");
    set(section(spec, "conversion"), "strategy", "None");
    let names = section(spec, "names");
    if let Some(kind) = names["kind"].as_str().map(str::to_owned) {
        set(names, "singular", kind.to_lowercase());
        set(names, "listKind", format!("{kind}List"));
    }
}

pub(crate) fn check(definition: &Field, old: Option<&Value>, report: &mut Report) {
    let spec = definition.get("spec");
    group(definition, report);
    kind_names(&spec.get("names"), report);
    report.require(&spec.get("scope"));
    report.one_of(&spec.get("scope"), &["Cluster", "Namespaced"]);

    let versions = spec.get("versions");
    report.at_most_items(&versions, MAX_VERSIONS);
    if versions.items().filter(|version| version.value["storage"] == true).count() != 1 {
        report.invalid(&versions, "must have exactly one version marked as storage version");
    }
    if rules::count(versions.value) > MAX_RULES {
        return report
            .error(&versions.path, format!("Too many: may have at most {MAX_RULES} rules"));
    }
    let mut seen = BTreeSet::new();
    for entry in versions.items().take(MAX_VERSIONS) {
        if !seen.insert(text(&entry.value["name"])) {
            report.invalid(&versions, "must contain unique version names");
        }
        version(&entry, report);
    }
    let stored = old.map_or(&[][..], |old| list(&old["status"]["storedVersions"]));
    for (index, name) in stored.iter().enumerate().filter(|(_, name)| !seen.contains(text(name))) {
        let field = Field { value: name, path: format!("status.storedVersions[{index}]") };
        report.invalid(&field, "must appear in spec.versions, since objects may be stored in it");
    }
    if report.errors.is_empty() && resources(definition.value).len() < seen.len() {
        let why = format!("the controller has seen {MAX_KINDS} custom kinds; restart it");
        report.forbidden(&versions, why);
    }
}

fn group(definition: &Field, report: &mut Report) {
    let (metadata, spec) = (definition.get("metadata"), definition.get("spec"));
    let group = spec.get("group");
    let name = group.text();
    report.demand(&group, names::dns_subdomain);
    if !name.contains('.') {
        report.invalid(&group, "should be a domain with at least one dot");
    }
    if OTHER_GROUPS.contains(&name) || Kind::ALL.iter().any(|kind| kind.group() == name) {
        report.forbidden(&group, "Skerry serves this group itself");
    }
    let approval = metadata.get("annotations").entry(APPROVAL);
    let dotted = format!(".{name}");
    if (dotted.ends_with(".k8s.io") || dotted.ends_with(".kubernetes.io")) && !approval.is_set() {
        report.missing(&approval, "a group of the Kubernetes project needs this annotation");
    }
    if metadata.get("name").text() != format!("{}.{name}", spec.get("names").get("plural").text()) {
        report.invalid(&metadata.get("name"), "must be spec.names.plural+\".\"+spec.group");
    }
}

fn kind_names(given: &Field, report: &mut Report) {
    for field in ["plural", "singular"] {
        report.demand(&given.get(field), names::service_name);
    }
    for field in ["kind", "listKind"] {
        report.demand(&given.get(field), |name| names::service_name(&name.to_ascii_lowercase()));
    }
    if given.value["kind"] == given.value["listKind"] {
        report.invalid(&given.get("listKind"), "kind and listKind may not be the same");
    }
    for name in given.get("shortNames").items().chain(given.get("categories").items()) {
        report.check(&name, names::service_name);
    }
}

fn version(version: &Field, report: &mut Report) {
    report.demand(&version.get("name"), names::service_name);
    report.check(&version.get("deprecationWarning"), names::one_line);
    let schema = version.get("schema").get("openAPIV3Schema");
    if report.require(&schema) {
        structure::check(&schema, report);
    }
    let printed = version.get("additionalPrinterColumns");
    report.at_most_items(&printed, MAX_COLUMNS);
    for column in printed.items() {
        report.require(&column.get("name"));
        report.require(&column.get("type"));
        report.one_of(&column.get("type"), &columns::TYPES);
        report.demand(&column.get("jsonPath"), |path| {
            let readable = path.starts_with('.') && jsonpath::find(path, &Value::Null).is_some();
            readable.then_some(()).ok_or(
                "must be a JSONPath that starts with '.', made of .a.b, [0], [*] and [?(@.a==\"b\")]",
            )
        });
    }
    for field in version.get("selectableFields").items() {
        report.demand(&field.get("jsonPath"), |path| dotted(path, &["."]));
    }
    if let Some(scale) = version.get("subresources").find("scale") {
        report.demand(&scale.get("specReplicasPath"), |path| dotted(path, &[".spec."]));
        report.demand(&scale.get("statusReplicasPath"), |path| dotted(path, &[".status."]));
        report.check(&scale.get("labelSelectorPath"), |path| dotted(path, &[".spec.", ".status."]));
    }
}

fn dotted(path: &str, starts: &[&str]) -> Result<(), &'static str> {
    let plain = !path.contains('[') && path.split('.').count() <= crate::manifest::MAX_DEPTH;
    (plain && starts.iter().any(|start| path.starts_with(start)))
        .then_some(())
        .ok_or("must be a path of field names under .spec or .status, such as .spec.replicas")
}
