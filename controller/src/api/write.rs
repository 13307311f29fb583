//! Create, update and patch: default, validate, admit, store.

use serde_json::{Value, json};
use skerry_objects::annotations::{GATED, IMAGE_DIGESTS, REPLACES, STAND_IN};
use skerry_objects::patch::{self, PatchType};
use skerry_objects::{Admitted, Kind, Problem, Status};
use skerry_protocol::NodeName;
use skerry_protocol::api::{Method, Request};

use super::route::Route;
use super::{Reply, allocate, apply, body, delete, is_dry_run};
use crate::json::{Json, to_bytes};
use crate::state::{State, count_generation};
use crate::store::Key;
use crate::view;

/// As in etcd. An applied object holds its manifest a second time, in an annotation.
const MAX_OBJECT_BYTES: usize = 3 << 19;

/// Carries out a request that writes. One that fails, or is a dry run, leaves no trace.
pub(crate) fn mutate(state: &mut State, route: Route, request: &Request) -> Result<Reply, Status> {
    let dry_run = is_dry_run(request)?;
    let savepoint = state.store.savepoint();
    let reply = dispatch(state, route, request);
    if dry_run || !reply.as_ref().is_ok_and(|reply| reply.code < 400) {
        state.store.roll_back(savepoint);
    }
    reply
}

fn dispatch(state: &mut State, route: Route, request: &Request) -> Result<Reply, Status> {
    let (code, written) = match (request.method, route) {
        (Method::Post, Route::Apply) => return apply::apply(state, request),
        (Method::Delete, Route::Object(key)) => return delete::delete(state, &key, request),
        (Method::Post, Route::Collection(scope))
            if scope.kind.namespaced() == scope.namespace.is_some() =>
        {
            (201, create(state, scope.kind, &scope.namespace.unwrap_or_default(), body(request)?)?)
        }
        (Method::Put, Route::Object(key)) => {
            (200, update(state, &key, &state.store.require(&key)?, body(request)?)?)
        }
        (Method::Patch, Route::Object(key)) => {
            let unsupported = || {
                Status::new(
                    415,
                    "UnsupportedMediaType",
                    "a patch is a JSON, merge or strategic merge patch",
                )
            };
            let patch_type =
                PatchType::from_content_type(&request.content_type).ok_or_else(unsupported)?;
            let old = state.store.require(&key)?;
            (
                200,
                update(
                    state,
                    &key,
                    &old,
                    patch::apply(key.kind, patch_type, &old, &body(request)?)?,
                )?,
            )
        }
        _ => return Err(method_not_allowed()),
    };
    Ok(Reply::json(code, &written.object).with_warnings(&written.warnings))
}

pub(super) fn method_not_allowed() -> Status {
    Status::new(
        405,
        "MethodNotAllowed",
        "the server does not allow this method on the requested resource",
    )
}

pub(super) fn create(
    state: &mut State,
    kind: Kind,
    namespace: &str,
    object: Value,
) -> Result<Admitted, Status> {
    let mut object = decode(kind, namespace, object)?;
    let key = match (object["metadata"]["name"].text(), object["metadata"]["generateName"].text()) {
        ("", prefix) if !prefix.is_empty() => state.generate_key(kind, namespace, prefix)?,
        (name, _) => Key::new(kind, namespace, name),
    };
    if kind.namespaced() {
        let home = state.store.require(&Key::cluster(Kind::Namespace, namespace))?;
        if !home["metadata"]["deletionTimestamp"].is_null() {
            return Err(Status::forbidden(format!(
                "unable to create new content in namespace {namespace} because it is being terminated"
            )));
        }
    }
    object["metadata"].set("name", json!(*key.name));
    let mut admitted = admit(state, &key, object, None)?;
    state.insert(&key, &mut admitted.object)?;
    Ok(admitted)
}

pub(super) fn update(
    state: &mut State,
    key: &Key,
    old: &Value,
    object: Value,
) -> Result<Admitted, Status> {
    let mut object = decode(key.kind, &key.namespace, object)?;
    let metadata = &mut object["metadata"];
    if metadata["name"] != *key.name {
        return Err(Status::bad_request(format!(
            "the name of the object ({}) does not match the name in the path ({})",
            metadata["name"], key.name
        )));
    }
    // Compare-and-swap, for a caller that says which object it read.
    if ["resourceVersion", "uid"].iter().any(|field| {
        !metadata[field].text().is_empty() && metadata[field] != old["metadata"][field]
    }) {
        return Err(Status::conflict(key.kind, &key.name));
    }
    for field in patch::SET_BY_SERVER {
        metadata.set(field, old["metadata"][field].clone());
    }
    let mut admitted = admit(state, key, object, Some(old))?;
    if key.kind.has_status() {
        admitted.object["status"] = old["status"].clone();
    }
    count_generation(key.kind, old, &mut admitted.object);
    state.store.put(key, &mut admitted.object)?;
    Ok(admitted)
}

/// Checks that the body is of the path's kind and namespace, and fills them in where it is silent.
fn decode(kind: Kind, namespace: &str, mut object: Value) -> Result<Value, Status> {
    if !object.is_object() {
        return Err(Status::bad_request("the body must be a JSON object"));
    }
    for (field, expected) in [("apiVersion", kind.api_version()), ("kind", kind.name())] {
        if !object[field].is_null() && object[field] != expected {
            return Err(Status::bad_request(format!(
                "the {field} in the body is {}, and the path's is {expected}",
                object[field]
            )));
        }
        object.set(field, expected.into());
    }
    let name = object["metadata"]["name"].text().to_owned();
    let mut object = skerry_objects::decode(kind, object)
        .map_err(|problems| Status::invalid(kind, &name, problems))?;
    let named = object["metadata"]["namespace"].text();
    if kind.namespaced() && !named.is_empty() && named != namespace {
        return Err(Status::bad_request(
            "the namespace of the provided object does not match the namespace sent on the request",
        ));
    }
    object["metadata"].set("namespace", kind.namespaced().then_some(namespace).into());
    Ok(object)
}

fn admit(
    state: &mut State,
    key: &Key,
    mut object: Value,
    old: Option<&Value>,
) -> Result<Admitted, Status> {
    let invalid = |problems| Status::invalid(key.kind, &key.name, problems);
    keep_owned_fields(key.kind, &mut object, old.unwrap_or(&Value::Null));
    let mut admitted = skerry_objects::admit(key.kind, object, old).map_err(invalid)?;
    if key.kind == Kind::Node {
        key.name
            .parse::<NodeName>()
            .map_err(|error| invalid(vec![Problem::new("metadata.name", error.to_string())]))?;
    }
    if key.kind == Kind::Service {
        allocate::assign(state, key, &mut admitted.object, old)?;
    }
    if to_bytes(&admitted.object).len() > MAX_OBJECT_BYTES {
        return Err(Status::new(
            413,
            "RequestEntityTooLarge",
            "the object is larger than 1.5 MiB; split it",
        ));
    }
    Ok(admitted)
}

/// These decide what runs on a device and at which address, so only the controller sets them.
fn keep_owned_fields(kind: Kind, object: &mut Value, old: &Value) {
    for name in [IMAGE_DIGESTS, REPLACES, GATED, STAND_IN, view::CAPABILITIES] {
        if object.annotation(name) != old.annotation(name) {
            object.annotate(name, old.annotation(name).map(str::to_owned));
        }
    }
    if kind == Kind::Node {
        let mut spec = object["spec"].take();
        for field in ["podCIDR", "podCIDRs"] {
            spec.set(field, old["spec"][field].clone());
        }
        object.set("spec", spec);
    }
}
