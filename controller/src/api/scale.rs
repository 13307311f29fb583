//! The `scale` subresource: one field of an object, shown as an `autoscaling/v1` Scale.

use serde_json::{Value, json};
use skerry_objects::{Problem, Schema, Status, Subject, patch};
use skerry_protocol::api::{Method, Request};

use super::route::Route;
use super::save::Call;
use super::write::{How, manifest, mutate};
use crate::access::Caller;
use crate::json::{Json, to_bytes};
use crate::state::State;
use crate::store::Key;

/// For one of the controller's loops. It takes a user's way, so policies and field owners apply.
pub(crate) fn scale_to(
    state: &mut State,
    by: &str,
    key: &Key,
    replicas: u32,
) -> Result<(), Status> {
    let path = format!("{}/scale", key.kind.path(Some(&key.namespace), Some(&key.name)));
    let request = Request::new(Method::Patch, &path).with_param("fieldManager", by).with_body(
        "application/merge-patch+json",
        to_bytes(&json!({ "spec": { "replicas": replicas } })),
    );
    mutate(state, &Caller::controller(by), Route::parse(&path)?, &request).map(drop)
}

impl Call<'_> {
    pub(super) fn scale(
        &mut self,
        schema: &Schema,
        key: &Key,
        request: &Request,
    ) -> Result<Value, Status> {
        let (how, old) = (How::of(request)?, self.require(schema, key)?);
        let before = schema.resource.scale_of(&old);
        let wanted = match how {
            How::Replace => self.body(request)?,
            How::Patch(patch_type) => {
                patch::apply(key.kind, patch_type, &before, &self.body(request)?)?
            }
            How::Apply => manifest(request)?,
        };
        let replicas = replicas(key, &wanted)?;
        let mut object = match how {
            How::Apply => json!({ "apiVersion": old["apiVersion"], "kind": old["kind"] }),
            _ => old.clone(),
        };
        for field in ["name", "uid", "resourceVersion"] {
            object["metadata"].set(field, wanted["metadata"][field].clone());
        }
        if how != How::Apply || !wanted["spec"]["replicas"].is_null() {
            place(
                &mut object,
                &schema.resource.replicas_path().unwrap_or_default(),
                replicas.into(),
            );
        }
        let draft = match how {
            How::Apply => self.merge(schema, key, "scale", Some(&old), object, request)?,
            _ => self.decode(schema, &key.namespace, object, Status::bad_request)?,
        };
        Ok(schema.resource.scale_of(&self.update(schema, key, "scale", &old, draft)?))
    }
}

fn replicas(key: &Key, scale: &Value) -> Result<i32, Status> {
    if scale.get("kind").is_some_and(|kind| kind != "Scale")
        || scale["metadata"]["name"] != *key.name
    {
        return Err(Status::bad_request(format!("the body must be the Scale of {}", key.name)));
    }
    let replicas = match &scale["spec"]["replicas"] {
        Value::Null => Some(0),
        given => given.as_i64().and_then(|count| i32::try_from(count).ok()),
    };
    match replicas {
        None => Err(Status::bad_request("spec.replicas must be a whole number")),
        Some(count @ ..0) => {
            let why = format!("Invalid value: {count}: must be greater than or equal to 0");
            let problem = Problem::new("spec.replicas", why);
            let message = format!("Scale.autoscaling {:?} is invalid: {problem}", key.name);
            let subject = Subject {
                group: "autoscaling".into(),
                kind: "Scale".into(),
                name: key.name.to_string(),
            };
            Err(Status {
                causes: vec![problem],
                subject: Some(subject.into()),
                ..Status::new(422, "Invalid", message)
            })
        }
        Some(count) => Ok(count),
    }
}

fn place(object: &mut Value, path: &[&str], value: Value) {
    let slot = path.iter().fold(object, |parent, name| {
        if !parent.is_object() {
            *parent = json!({});
        }
        &mut parent[name]
    });
    *slot = value;
}
