//! `apply`: several manifests, merged three ways, all or nothing. The command line and the plain
//! MQTT door both end here.

use serde_json::{Value, json};
use skerry_objects::{Kind, Problem, Status, manifest, patch};
use skerry_protocol::api::Request;

use super::{Reply, body, write};
use crate::json::Json;
use crate::state::State;
use crate::store::Key;

/// The caller undoes the writes when the reply is an error.
pub(super) fn apply(state: &mut State, request: &Request) -> Result<Reply, Status> {
    let body = body(request)?;
    let documents = body["items"].items();
    if documents.is_empty() || documents.len() > manifest::MAX_DOCUMENTS {
        return Err(Status::bad_request(format!(
            "apply takes from 1 to {} objects",
            manifest::MAX_DOCUMENTS
        )));
    }
    let namespace = request.param("namespace").unwrap_or("default");
    // Since everything is one step, a namespace may come after what goes into it.
    let mut order: Vec<_> = documents.iter().enumerate().collect();
    order.sort_by_key(|(_, document)| document["kind"] != Kind::Namespace.name());
    let mut outcomes: Vec<_> = order
        .into_iter()
        .map(|(index, document)| (index, apply_one(state, namespace, document)))
        .collect();
    outcomes.sort_by_key(|(index, _)| *index);

    let (mut results, mut errors) = (Vec::new(), Vec::new());
    for (index, outcome) in outcomes {
        match outcome {
            Ok(result) => results.push(result),
            Err(status) if status.code >= 500 => return Err(status),
            Err(status) => {
                errors.extend(problems(status).iter().map(|problem| json!({ "document": index, "field": problem.field, "message": problem.message })));
            }
        }
    }
    Ok(if errors.is_empty() {
        Reply::json(200, &json!({ "applied": true, "results": results }))
    } else {
        Reply::json(422, &json!({ "applied": false, "errors": errors }))
    })
}

fn problems(status: Status) -> Vec<Problem> {
    match status.code {
        _ if !status.causes.is_empty() => status.causes,
        // Only the namespace can be missing.
        404 => vec![Problem::new("metadata.namespace", status.message)],
        _ => vec![Problem::new("", status.message)],
    }
}

fn apply_one(
    state: &mut State,
    default_namespace: &str,
    document: &Value,
) -> Result<Value, Status> {
    let kind = Kind::of(document).map_err(|problem| Status {
        causes: vec![problem],
        ..Status::bad_request("unknown kind")
    })?;
    let metadata = &document["metadata"];
    let namespace = Some(metadata["namespace"].text())
        .filter(|namespace| !namespace.is_empty())
        .unwrap_or(default_namespace);
    let key = Key::new(kind, namespace, metadata["name"].text());
    // Decoded before the merge, so that a problem's path is the manifest's own.
    skerry_objects::decode(kind, document.clone())
        .map_err(|problems| Status::invalid(kind, &key.name, problems))?;
    if key.name.is_empty() {
        return Err(Status::invalid(
            kind,
            "",
            vec![Problem::new(
                "metadata.name",
                "Required value: apply finds an object by its name",
            )],
        ));
    }
    let mut document = document.clone();
    document["metadata"].set("namespace", kind.namespaced().then_some(namespace).into());

    let live = state.store.get(&key)?;
    let merged = patch::three_way(kind, live.as_ref(), &document)?;
    let (action, written) = match &live {
        None => ("created", write::create(state, kind, &key.namespace, merged)?),
        Some(live) => {
            let written = write::update(state, &key, live, merged)?;
            (if written.object == *live { "unchanged" } else { "configured" }, written)
        }
    };
    let mut result = json!({ "kind": kind.name(), "resource": kind.qualified(), "name": *key.name, "action": action, "warnings": written.warnings });
    result.set("namespace", kind.namespaced().then_some(namespace).into());
    Ok(result)
}
