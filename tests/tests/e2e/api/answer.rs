//! What of an answer is compared, and how.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};
use skerry_tests::http::Response;

/// A server picks these, so only their presence can agree.
const PICKED: &str = "uid resourceVersion creationTimestamp deletionTimestamp lastTransitionTime time \
    continue nodePort controller-uid batch.kubernetes.io/controller-uid";
/// Skerry's reconcilers act on these at once, and the kube-apiserver runs without any.
const RECONCILED: &str = "Pod Deployment ReplicaSet Node DaemonSet StatefulSet Job CronJob \
    HorizontalPodAutoscaler PodDisruptionBudget PersistentVolume PersistentVolumeClaim ResourceQuota";
/// What only one of the two writes: by a reconciler, and for an API that Kubernetes has removed.
const BOOKKEEPING: [&str; 2] =
    ["deployment.kubernetes.io/revision", "deprecated.daemonset.template.generation"];

/// The one JSON value of a body, or a list of the events of a watch.
pub(super) fn parse(body: &str) -> Value {
    let values = serde_json::Deserializer::from_str(body).into_iter::<Value>();
    match values.collect::<Result<Vec<_>, _>>() {
        Ok(mut values) if values.len() == 1 && values[0].get("object").is_none() => {
            values.remove(0)
        }
        Ok(events) => events.into(),
        Err(_) => Value::Null,
    }
}

pub(super) fn essence(response: &Response, with_status: bool) -> Value {
    let warns = |words: &str| {
        response.headers.iter().any(|(name, text)| name == "warning" && text.contains(words))
    };
    let mut body = parse(&response.body);
    if response.status >= 400 {
        body = failure(&body);
    }
    normalize(&mut body, "", with_status);
    let warnings = ["unknown field", "duplicate field", "old-version"].map(warns);
    json!({ "code": response.status, "warnings": warnings, "body": body })
}

fn failure(status: &Value) -> Value {
    let causes = status["details"]["causes"].as_array().into_iter().flatten();
    let conflicts = causes.filter(|cause| cause["reason"] == "FieldManagerConflict");
    let conflicts: BTreeSet<_> = conflicts.map(Value::to_string).collect();
    // An unknown path gets plain text from Kubernetes.
    json!({ "reason": status["reason"].as_str().unwrap_or("NotFound"), "conflicts": conflicts })
}

/// The fields that an answer calls invalid.
pub(super) fn blamed(response: &Response) -> Vec<String> {
    let status = parse(&response.body);
    let causes = status["details"]["causes"].as_array().into_iter().flatten();
    let fields = causes.filter_map(|cause| cause["field"].as_str());
    // The two write an index or a key in different ways.
    fields.map(|field| field.split('[').next().unwrap_or_default().to_owned()).collect()
}

fn normalize(value: &mut Value, item_kind: &str, with_status: bool) {
    if value["kind"] == "Status" && value["status"] == "Failure" {
        *value = failure(value);
    }
    let kind = value["kind"].as_str().unwrap_or(item_kind).to_owned();
    match value {
        Value::Array(items) => {
            items.iter_mut().for_each(|it| normalize(it, item_kind, with_status))
        }
        Value::Object(fields) => {
            if !item_kind.is_empty() {
                // Kubernetes leaves these out of the items of a built-in list.
                fields.retain(|name, _| name != "apiVersion" && name != "kind");
            }
            if RECONCILED.split_whitespace().any(|it| it == kind) && !with_status {
                fields.remove("status");
            }
            if let Some(prefix) = fields.get("generateName").cloned() {
                fields.insert("name".into(), prefix);
            }
            for (name, value) in fields.iter_mut() {
                let items = kind.strip_suffix("List").filter(|_| name == "items");
                normalize(value, items.unwrap_or_default(), with_status);
                blur(name, value);
            }
            // Go prints some absent lists as null, and some absent strings as empty.
            fields.retain(|_, value| !value.is_null() && *value != "");
        }
        _ => {}
    }
}

fn blur(name: &str, value: &mut Value) {
    match (name, &mut *value) {
        (_, Value::Null) => {}
        (_, given) if *given == "" || *given == "None" => {}
        _ if PICKED.split_whitespace().any(|picked| picked == name) => *value = "picked".into(),
        ("clusterIP", _) => *value = "picked".into(),
        ("clusterIPs", Value::Array(all)) => all.iter_mut().for_each(|it| blur("clusterIP", it)),
        ("annotations" | "f:annotations", Value::Object(all)) => {
            all.retain(|key, _| !BOOKKEEPING.contains(&key.trim_start_matches("f:")));
            if all.is_empty() {
                *value = Value::Null;
            }
        }
        ("managedFields", Value::Array(entries)) => {
            let owner = |it: &Value| {
                ["manager", "operation", "subresource", "apiVersion"]
                    .map(|name| it[name].as_str().unwrap_or("-").to_owned())
                    .join(",")
            };
            let entries = entries.iter().filter(|entry| entry["manager"] != "kube-apiserver");
            let owners: Map<_, _> = entries.map(|entry| (owner(entry), entry.clone())).collect();
            *value = if owners.is_empty() { Value::Null } else { owners.into() };
        }
        _ => {}
    }
}

/// Each place where the two differ, with both values.
pub(super) fn differences(path: &str, theirs: &Value, ours: &Value) -> Vec<(String, String)> {
    match (theirs, ours) {
        _ if theirs == ours => Vec::new(),
        (Value::Object(a), Value::Object(b)) => {
            let names: BTreeSet<_> = a.keys().chain(b.keys()).collect();
            let inner =
                |name: &String| differences(&format!("{path}/{name}"), &theirs[name], &ours[name]);
            names.into_iter().flat_map(inner).collect()
        }
        (Value::Array(a), Value::Array(b)) if a.len() == b.len() => (0..a.len())
            .flat_map(|at| differences(&format!("{path}/{at}"), &a[at], &b[at]))
            .collect(),
        _ => vec![(path.to_owned(), format!("Kubernetes {theirs}, Skerry {ours}"))],
    }
}
