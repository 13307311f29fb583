//! The way of every object into the store: decode, default, validate, admit, record its owners.

use serde_json::{Value, json};
use skerry_objects::annotations::OWNED;
use skerry_objects::managed::{Ledger, Writer};
use skerry_objects::{Admitted, Kind, Problem, Schema, Status, patch};
use skerry_protocol::NodeName;

use super::options::Validation;
use crate::access::Caller;
use crate::admission::{self, Write};
use crate::json::{Json, to_bytes};
use crate::reconcile::definition;
use crate::state::{State, allocate, count_generation, next_generation, remove};
use crate::store::Key;
use crate::tenancy::{self, Unsettled};
use crate::view;

/// As in etcd. An applied object holds its manifest a second time, in an annotation.
const MAX_OBJECT_BYTES: usize = 3 << 19;

/// One request that writes, under way.
pub(super) struct Call<'a> {
    pub state: &'a mut State,
    pub caller: &'a Caller,
    pub dry_run: bool,
    /// Who comes to own the fields that it sets.
    pub manager: String,
    pub validation: Validation,
    pub warnings: Vec<Problem>,
    pub unsettled: Unsettled,
}

/// What a request would have an object be.
pub(super) struct Draft {
    pub object: Value,
    /// The `managedFields` that came with it.
    pub claims: Value,
    /// The owners of its fields, if a server-side apply has settled them.
    pub applied: Option<Ledger>,
}

impl Call<'_> {
    /// The stored object, in the request's version.
    pub(super) fn find(&self, schema: &Schema, key: &Key) -> Result<Option<Value>, Status> {
        let mut object = self.state.store.get(key)?;
        object.iter_mut().for_each(|object| schema.present(object));
        Ok(object)
    }

    pub(super) fn require(&self, schema: &Schema, key: &Key) -> Result<Value, Status> {
        self.find(schema, key)?.ok_or_else(|| Status::not_found(key.kind, &key.name))
    }

    /// Checks that the body is of the path's kind and namespace, and fills them in where it is silent.
    pub(super) fn decode(
        &mut self,
        schema: &Schema,
        namespace: &str,
        mut object: Value,
        refuse: impl Fn(String) -> Status,
    ) -> Result<Draft, Status> {
        let kind = schema.resource.kind;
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
        let metadata = object.get_mut("metadata").and_then(Value::as_object_mut);
        let claims = metadata.and_then(|it| it.remove("managedFields")).unwrap_or_default();
        let decoded = schema.decode(object).map_err(|problems| refusal(problems, &refuse))?;
        self.judge_fields(decoded.unknown, refuse)?;
        let mut object = decoded.object;
        let named = object["metadata"]["namespace"].text();
        if kind.namespaced() && !named.is_empty() && named != namespace {
            return Err(Status::bad_request(
                "the namespace of the provided object does not match the namespace sent on the request",
            ));
        }
        object["metadata"].set("namespace", kind.namespaced().then_some(namespace).into());
        Ok(Draft { object, claims, applied: None })
    }

    /// Deals with unknown or repeated fields as the request asks.
    pub(super) fn judge_fields(
        &mut self,
        problems: Vec<Problem>,
        refuse: impl Fn(String) -> Status,
    ) -> Result<(), Status> {
        match self.validation {
            Validation::Strict if !problems.is_empty() => return Err(refusal(problems, refuse)),
            Validation::Warn => self.warnings.extend(problems),
            Validation::Strict | Validation::Ignore => {}
        }
        Ok(())
    }

    pub(super) fn create(
        &mut self,
        schema: &Schema,
        namespace: &str,
        mut draft: Draft,
    ) -> Result<Value, Status> {
        let (resource, metadata) = (&schema.resource, &mut draft.object["metadata"]);
        let kind = resource.stored_as();
        let key = match (metadata["name"].text(), metadata["generateName"].text()) {
            ("", prefix) if !prefix.is_empty() => {
                self.state.generate_key(kind, namespace, prefix)?
            }
            (name, _) => Key::new(kind, namespace, name),
        };
        metadata.set("name", json!(*key.name));
        patch::SET_BY_SERVER.into_iter().for_each(|field| metadata.set(field, Value::Null));
        if resource.has_status() {
            draft.object.set("status", Value::Null);
        }
        self.check_home(schema, &key)?;
        let mut object = self.admit(schema, &key, "", None, draft)?;
        self.state.insert(&key, &mut object)?;
        Ok(self.written(schema, object, &Value::Null))
    }

    /// Nothing new goes into a namespace or a definition that is being deleted.
    fn check_home(&self, schema: &Schema, key: &Key) -> Result<(), Status> {
        let forbidden = |why: String| Status::forbidden(why).about(key.kind, &key.name);
        if schema.resource.is_ending() {
            return Err(forbidden(
                "create not allowed while custom resource definition is terminating".into(),
            ));
        }
        if key.kind.namespaced() {
            let home = self.state.store.require(&Key::cluster(Kind::Namespace, &key.namespace))?;
            if !home["metadata"]["deletionTimestamp"].is_null() {
                let why = format!("namespace {} is being terminated", key.namespace);
                let status = forbidden(format!(
                    "unable to create new content in namespace {} because it is being terminated",
                    key.namespace
                ));
                return Err(Status {
                    causes: vec![Problem::new("metadata.namespace", why)],
                    ..status
                });
            }
        }
        Ok(())
    }

    pub(super) fn update(
        &mut self,
        schema: &Schema,
        key: &Key,
        subresource: &str,
        old: &Value,
        mut draft: Draft,
    ) -> Result<Value, Status> {
        let metadata = &mut draft.object["metadata"];
        // Compare-and-swap, for a caller that says which object it read.
        if ["resourceVersion", "uid"].iter().any(|field| {
            !metadata[field].text().is_empty() && metadata[field] != old["metadata"][field]
        }) {
            return Err(Status::conflict(key.kind, &key.name));
        }
        if !metadata["deletionTimestamp"].is_null()
            && old["metadata"]["deletionTimestamp"].is_null()
        {
            return Err(immutable(key, "metadata.deletionTimestamp"));
        }
        for field in patch::SET_BY_SERVER {
            metadata.set(field, old["metadata"][field].clone());
        }
        if !subresource.is_empty() {
            draft.claims = Value::Null;
        }
        if subresource == "status" {
            let status = reported_status(key.kind, draft.object["status"].take(), &old["status"]);
            draft.object = old.clone();
            put_status(&mut draft.object, status);
        } else if schema.resource.has_status() {
            put_status(&mut draft.object, old["status"].clone());
        }
        draft.object["metadata"].set("managedFields", Value::Null);
        let mut object = self.admit(schema, key, subresource, Some(old), draft)?;
        let generation = object["metadata"]["generation"].clone();
        count_generation(key.kind, old, &mut object);
        let counted = object["metadata"]["generation"] != generation;
        if !counted && !schema.resource.has_status() && object["status"] != old["status"] {
            next_generation(&mut object);
        }
        if key.kind == Kind::CustomResourceDefinition {
            object["status"] =
                definition::status(&object["spec"], &object["status"], self.state.now);
        }
        object["apiVersion"] = schema.resource.stored_as().api_version().into();
        remove::put_or_remove(self.state, key, &mut object)?;
        Ok(self.written(schema, object, old))
    }

    /// The object as the reply shows it.
    fn written(&self, schema: &Schema, mut object: Value, old: &Value) -> Value {
        object["apiVersion"] = schema.resource.kind.api_version().into();
        if self.dry_run {
            object["metadata"].set("resourceVersion", old["metadata"]["resourceVersion"].clone());
        }
        object
    }

    fn admit(
        &mut self,
        schema: &Schema,
        key: &Key,
        subresource: &str,
        old: Option<&Value>,
        Draft { mut object, claims, applied }: Draft,
    ) -> Result<Value, Status> {
        let invalid = |problems| Status::invalid(key.kind, &key.name, problems);
        keep_owned_fields(key.kind, &mut object, old.unwrap_or(&Value::Null));
        let admitted = match old {
            Some(old) if subresource == "status" => schema.admit_status(object, old),
            _ => schema.admit(object, old),
        };
        let Admitted { mut object, warnings } = admitted.map_err(invalid)?;
        if subresource.is_empty() {
            self.warnings.extend(warnings);
        }
        self.check_name(key, &object).map_err(|problem| invalid(vec![problem]))?;
        let now = self.state.now.stamp();
        let writer = Writer { manager: &self.manager, subresource, now: &now };
        // Before addresses are given out, since those are nobody's.
        let ledger =
            applied.unwrap_or_else(|| Ledger::after_update(schema, writer, &claims, old, &object));
        if key.kind == Kind::Service {
            allocate::assign(self.state, key, &mut object, old)?;
        }
        if subresource.is_empty() {
            self.warnings.extend(crate::scheduler::remark(self.state, key.kind, &object)?);
            admission::complete(self.state, key, &mut object, old)?;
        }
        match old.filter(|_| subresource == "scale") {
            Some(old) => {
                let [old, new] = [old, &object].map(|object| schema.resource.scale_of(object));
                self.review(key, subresource, Some(&old), Some(&new))?;
            }
            None => self.review(key, subresource, old, Some(&object))?,
        }
        if subresource.is_empty() {
            tenancy::check_quotas(self.state, &mut self.unsettled, key, old, &object)?;
        }
        ledger.record(&mut object, old);
        if to_bytes(&object).len() > MAX_OBJECT_BYTES {
            // As in Kubernetes, the object matters more than the record of its owners.
            object["metadata"].set("managedFields", Value::Null);
            if to_bytes(&object).len() > MAX_OBJECT_BYTES {
                let why = "the object is larger than 1.5 MiB; split it";
                return Err(Status::new(413, "RequestEntityTooLarge", why));
            }
        }
        Ok(object)
    }

    /// The rules for names that go beyond the object itself.
    fn check_name(&self, key: &Key, object: &Value) -> Result<(), Problem> {
        match key.kind {
            Kind::Node => key
                .name
                .parse::<NodeName>()
                .map(drop)
                .map_err(|error| Problem::new("metadata.name", error.to_string())),
            Kind::CustomResourceDefinition => {
                let (group, names) = (object["spec"]["group"].text(), &object["spec"]["names"]);
                let taken = self.state.catalog.custom_kind(group, names["kind"].text());
                match taken.filter(|other| names["plural"] != other.plural()) {
                    Some(other) => {
                        let why =
                            format!("Duplicate value: {} has this kind", Key::definition_of(other));
                        Err(Problem::new("spec.names.kind", why))
                    }
                    None => Ok(()),
                }
            }
            _ => Ok(()),
        }
    }

    pub(super) fn review(
        &mut self,
        key: &Key,
        subresource: &str,
        old: Option<&Value>,
        new: Option<&Value>,
    ) -> Result<(), Status> {
        let write = Write { key, subresource, old, new, dry_run: self.dry_run };
        let warnings = admission::review(self.state, self.caller, &write)?;
        self.warnings.extend(warnings.into_iter().map(|warning| Problem::new("", warning)));
        Ok(())
    }
}

pub(super) fn immutable(key: &Key, field: &str) -> Status {
    Status::invalid(
        key.kind,
        &key.name,
        vec![Problem::new(field, "Invalid value: field is immutable")],
    )
}

fn refusal(problems: Vec<Problem>, refuse: impl Fn(String) -> Status) -> Status {
    let status = refuse(problems.iter().map(Problem::to_string).collect::<Vec<_>>().join(", "));
    if status.causes.is_empty() { Status { causes: problems, ..status } } else { status }
}

/// An empty status is kept, and an absent one stays absent.
fn put_status(object: &mut Value, status: Value) {
    if status.is_null() { object.set("status", status) } else { object["status"] = status }
}

/// The status that a client sent, with what only the controller may decide left as it was.
fn reported_status(kind: Kind, mut status: Value, old: &Value) -> Value {
    let owned: &[&str] = match kind {
        Kind::Pod => &["podIP", "podIPs", "qosClass", "nominatedNodeName"],
        Kind::Namespace => &["phase"],
        Kind::User => &["certificate"],
        _ => &[],
    };
    if status.is_null() && !kind.is_custom() {
        status = json!({});
    }
    owned.iter().for_each(|field| status.set(field, old[field].clone()));
    status
}

/// These decide what runs on a device and at which address, so only the controller sets them.
fn keep_owned_fields(kind: Kind, object: &mut Value, old: &Value) {
    for name in OWNED.into_iter().chain(view::OWNED_ANNOTATIONS) {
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
