//! Sends a request that writes to the code for its verb.

use serde_json::{Value, json};
use skerry_objects::managed::{self, APPLY_PATCH};
use skerry_objects::patch::{self, PatchType};
use skerry_objects::{Kind, Problem, Schema, Status, manifest};
use skerry_protocol::api::{Method, Request};

use super::options::{self, Validation, WriteOptions};
use super::read::Selection;
use super::route::{Part, Route};
use super::save::{Call, Draft, immutable};
use super::{Reply, body, repeats};
use crate::access::Caller;
use crate::state::State;
use crate::store::Key;

/// Carries out a request that writes. One that fails, or is a dry run, leaves no trace.
pub(crate) fn mutate(
    state: &mut State,
    caller: &Caller,
    route: Route,
    request: &Request,
) -> Result<Reply, Status> {
    let route = route.resolve(&state.catalog, &request.path)?;
    let WriteOptions { dry_run, manager, validation } = WriteOptions::of(request)?;
    let savepoint = state.store.savepoint();
    let (warnings, unsettled) = Default::default();
    let mut call = Call { state, caller, dry_run, manager, validation, warnings, unsettled };
    let reply = call.dispatch(route, request);
    if call.dry_run || !reply.as_ref().is_ok_and(|reply| reply.code < 400) {
        call.state.store.roll_back(savepoint);
    }
    Ok(reply?.with_warnings(&call.warnings))
}

pub(super) fn method_not_allowed() -> Status {
    Status::new(
        405,
        "MethodNotAllowed",
        "the server does not allow this method on the requested resource",
    )
}

impl Call<'_> {
    fn dispatch(&mut self, route: Route, request: &Request) -> Result<Reply, Status> {
        let kind = match &route {
            Route::Apply if request.method == Method::Post => return self.apply_all(request),
            Route::Collection(scope) if scope.kind.namespaced() == scope.namespace.is_some() => {
                scope.kind
            }
            Route::Object(key) | Route::Part(key, _) => key.kind,
            _ => return Err(method_not_allowed()),
        };
        let schema = &self.state.catalog.resource(kind).schema();
        self.warnings
            .extend(schema.resource.deprecation().map(|warning| Problem::new("", warning)));
        let (code, object) = match (request.method, route) {
            (Method::Delete, Route::Object(key)) => return self.delete(schema, &key, request),
            (Method::Delete, Route::Collection(scope)) if kind != Kind::Namespace => {
                let selection = Selection::served(schema.resource.clone(), scope, request)?;
                return self.delete_all(&selection, request);
            }
            (Method::Post, Route::Part(key, Part::Eviction)) => return self.evict(&key, request),
            (Method::Put | Method::Patch, Route::Part(key, Part::Scale)) => {
                (200, self.scale(schema, &key, request)?)
            }
            (Method::Post, Route::Collection(scope)) => {
                let (namespace, object) =
                    (scope.namespace.unwrap_or_default(), self.body(request)?);
                let draft = self.decode(schema, &namespace, object, Status::bad_request)?;
                (201, self.create(schema, &namespace, draft)?)
            }
            (Method::Put | Method::Patch, Route::Object(key)) => {
                self.change(schema, &key, "", request)?
            }
            (Method::Put | Method::Patch, Route::Part(key, Part::Status)) => {
                self.change(schema, &key, "status", request)?
            }
            _ => return Err(method_not_allowed()),
        };
        Ok(Reply::json(code, &object))
    }

    /// An update or a patch, which may turn out to be a creation.
    fn change(
        &mut self,
        schema: &Schema,
        key: &Key,
        subresource: &str,
        request: &Request,
    ) -> Result<(u16, Value), Status> {
        let (how, old) = (How::of(request)?, self.find(schema, key)?);
        let creates = subresource.is_empty()
            && (how == How::Apply || (how == How::Replace && is_created_by_update(key.kind)));
        let missing = || Status::not_found(key.kind, &key.name);
        let draft = match how {
            How::Replace => {
                let object = self.body(request)?;
                self.decode(schema, &key.namespace, object, Status::bad_request)?
            }
            How::Patch(patch_type) => {
                let patch = self.body(request)?;
                let patched =
                    patch::apply(key.kind, patch_type, old.as_ref().ok_or_else(missing)?, &patch)?;
                let refuse = |why: String| {
                    Status::invalid(key.kind, &key.name, vec![Problem::new("patch", why)])
                };
                self.decode(schema, &key.namespace, patched, refuse)?
            }
            How::Apply => {
                self.merge(schema, key, subresource, old.as_ref(), manifest(request)?, request)?
            }
        };
        let metadata = &draft.object["metadata"];
        if metadata["name"] != *key.name {
            return Err(Status::bad_request(format!(
                "the name of the object ({}) does not match the name in the path ({})",
                metadata["name"], key.name
            )));
        }
        match old {
            Some(_)
                if how == How::Replace
                    && needs_version(key.kind)
                    && metadata["resourceVersion"].is_null() =>
            {
                let why = "Invalid value: must be specified for an update";
                Err(Status::invalid(
                    key.kind,
                    &key.name,
                    vec![Problem::new("metadata.resourceVersion", why)],
                ))
            }
            Some(old)
                if how != How::Replace
                    && metadata.get("uid").is_some_and(|uid| *uid != old["metadata"]["uid"]) =>
            {
                Err(immutable(key, "metadata.uid"))
            }
            Some(old) => Ok((200, self.update(schema, key, subresource, &old, draft)?)),
            None if !creates => Err(missing()),
            None if metadata["uid"].is_null() => {
                Ok((201, self.create(schema, &key.namespace, draft)?))
            }
            None => {
                Err(Status::unfulfilled(key.kind, &key.name, "the object with this uid is gone"))
            }
        }
    }

    /// Server-side apply.
    pub(super) fn merge(
        &mut self,
        schema: &Schema,
        key: &Key,
        subresource: &str,
        live: Option<&Value>,
        mut manifest: Value,
        request: &Request,
    ) -> Result<Draft, Status> {
        if manifest["apiVersion"].is_null() || manifest["kind"].is_null() {
            return Err(Status::bad_request("an apply patch must have an apiVersion and a kind"));
        }
        if !manifest["metadata"]["managedFields"].is_null() {
            return Err(Status::bad_request("metadata.managedFields must be nil"));
        }
        if manifest["metadata"].is_null() {
            manifest["metadata"] = json!({});
        }
        if let Some(metadata) = manifest["metadata"].as_object_mut() {
            metadata.entry("name").or_insert_with(|| json!(*key.name));
        }
        // A field that is dropped cannot be owned.
        self.validation = Validation::Strict;
        self.decode(schema, &key.namespace, manifest.clone(), Status::bad_request)?;
        let now = self.state.now.stamp();
        let writer = managed::Writer { manager: &self.manager, subresource, now: &now };
        let (merged, ledger) =
            managed::apply(schema, writer, live, &manifest, request.flag("force"))?;
        let draft = self.decode(schema, &key.namespace, merged, Status::bad_request)?;
        Ok(Draft { applied: Some(ledger), ..draft })
    }

    pub(super) fn body(&mut self, request: &Request) -> Result<Value, Status> {
        let value = body(request)?;
        if self.validation != Validation::Ignore {
            let repeated = Vec::from_iter(repeats::first_in(&request.body));
            self.judge_fields(repeated, Status::bad_request)?;
        }
        Ok(value)
    }
}

/// How a request says what an object should become.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum How {
    Replace,
    Patch(PatchType),
    Apply,
}

impl How {
    pub(super) fn of(request: &Request) -> Result<Self, Status> {
        let invalid = |field, why| Err(options::invalid("PatchOptions", field, why));
        let media_type = request.content_type.split(';').next().unwrap_or_default().trim();
        match PatchType::from_content_type(media_type) {
            _ if request.method == Method::Put => Ok(Self::Replace),
            Some(_) if request.param("force").is_some() => {
                invalid("force", "Forbidden: may not be specified for non-apply patch")
            }
            Some(patch_type) => Ok(Self::Patch(patch_type)),
            None if media_type != APPLY_PATCH => {
                let why = "a patch is a JSON, merge, strategic merge or apply patch";
                Err(Status::new(415, "UnsupportedMediaType", why))
            }
            None if request.param("fieldManager").is_none() => {
                invalid("fieldManager", "Required value: is required for apply patch")
            }
            None => Ok(Self::Apply),
        }
    }
}

pub(super) fn manifest(request: &Request) -> Result<Value, Status> {
    manifest::parse_value(&request.body)
        .map_err(|error| Status::bad_request(format!("cannot read the apply patch: {error}")))
}

fn is_created_by_update(kind: Kind) -> bool {
    use Kind::*;
    matches!(
        kind,
        Service
            | LimitRange
            | Endpoints
            | Event
            | Lease
            | Role
            | ClusterRole
            | RoleBinding
            | ClusterRoleBinding
    )
}

/// An update of these must say which version it replaces.
fn needs_version(kind: Kind) -> bool {
    use Kind::*;
    matches!(
        kind,
        Custom(_)
            | CustomResourceDefinition
            | Lease
            | PodDisruptionBudget
            | ValidatingAdmissionPolicy
            | ValidatingAdmissionPolicyBinding
    )
}
