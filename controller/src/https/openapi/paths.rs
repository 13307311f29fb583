//! The operations on one resource. Clients read from them which patches and options they may send.

use serde_json::{Value, json};

use super::schemas::reference;
use crate::https::response::JSON;
use crate::https::served::Served;

const PATCHES: [&str; 4] = [
    "application/apply-patch+yaml",
    "application/json-patch+json",
    "application/merge-patch+json",
    "application/strategic-merge-patch+json",
];
const LIST: &str = "allowWatchBookmarks:boolean continue fieldSelector labelSelector limit:integer \
    resourceVersion resourceVersionMatch sendInitialEvents:boolean timeoutSeconds:integer watch:boolean";
const WRITE: &str = "dryRun fieldManager fieldValidation";
const PATCH: &str = "dryRun fieldManager fieldValidation force:boolean";
const DELETE: &str = "dryRun gracePeriodSeconds:integer propagationPolicy";
const DELETE_MANY: &str =
    "dryRun fieldSelector gracePeriodSeconds:integer labelSelector propagationPolicy";

/// `schema` is the name of the kind's schema.
pub(super) fn of(served: &Served, schema: &str) -> Vec<(String, Value)> {
    let (root, plural) = (served.root(), &served.plural);
    let scope = if served.namespaced { "/namespaces/{namespace}" } else { "" };
    let collection = format!("/{root}{scope}/{plural}");
    let mut paths = vec![
        (format!("{collection}/{{name}}"), &["get", "update", "patch", "delete"][..]),
        (collection.clone(), &["list", "create", "deletecollection"]),
    ];
    if served.namespaced {
        paths.push((format!("/{root}/{plural}"), &["list"]));
    }
    if served.subresources.contains(&"status") {
        paths.push((format!("{collection}/{{name}}/status"), &["get", "update", "patch"]));
    }
    let item = |(path, verbs): (String, &[&str])| {
        let verbs = verbs.iter().filter(|verb| served.verbs.iter().any(|it| it == *verb));
        let mut item: Value = verbs.map(|verb| operation(served, schema, verb)).collect();
        let names = path.split('/').filter_map(|it| it.strip_prefix('{')?.strip_suffix('}'));
        item["parameters"] = names
            .map(|name| json!({ "name": name, "in": "path", "required": true, "schema": { "type": "string" } }))
            .collect();
        (path, item)
    };
    paths.into_iter().map(item).collect()
}

/// With its HTTP method.
fn operation(served: &Served, schema: &str, verb: &str) -> (&'static str, Value) {
    let (object, any) = (reference(schema), json!({ "type": "object" }));
    let (method, action, options, result) = match verb {
        "list" => ("get", verb, LIST, reference(&format!("{schema}List"))),
        "create" => ("post", "post", WRITE, object.clone()),
        "update" => ("put", "put", WRITE, object.clone()),
        "patch" => ("patch", verb, PATCH, object.clone()),
        "delete" => ("delete", verb, DELETE, any.clone()),
        "deletecollection" => ("delete", verb, DELETE_MANY, any.clone()),
        _ => ("get", verb, "", object.clone()),
    };
    let options = options.split_whitespace().map(|option| {
        let (name, of) = option.split_once(':').unwrap_or((option, "string"));
        json!({ "name": name, "in": "query", "schema": { "type": of } })
    });
    let code = if verb == "create" { "201" } else { "200" };
    let mut operation = json!({
        "parameters": options.collect::<Value>(),
        "responses": { code: { "description": "Done", "content": { JSON: { "schema": result } } } },
        "x-kubernetes-action": action,
        "x-kubernetes-group-version-kind": served.group_version_kind(),
    });
    let content: Value = match method {
        "post" | "put" => json!({ JSON: { "schema": object } }),
        "patch" => {
            let patches =
                PATCHES.into_iter().filter(|it| !(served.is_custom() && it.contains("strategic")));
            patches.map(|patch| (patch, json!({ "schema": any }))).collect()
        }
        _ => return (method, operation),
    };
    operation["requestBody"] = json!({ "required": true, "content": content });
    (method, operation)
}
