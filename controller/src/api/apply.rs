//! `apply`: several manifests, merged three ways, all or nothing. The command line and the plain
//! MQTT door both end here.

use serde_json::{Value, json};
use skerry_objects::patch::PatchType;
use skerry_objects::{Kind, Problem, Status, manifest, patch};
use skerry_protocol::api::Request;

use super::options::Validation;
use super::save::Call;
use super::{Reply, body};
use crate::access;
use crate::json::Json;
use crate::store::Key;

impl Call<'_> {
    /// The caller undoes the writes when the reply is an error.
    pub(super) fn apply_all(&mut self, request: &Request) -> Result<Reply, Status> {
        let body = body(request)?;
        let documents = body["items"].items();
        if documents.is_empty() || documents.len() > manifest::MAX_DOCUMENTS {
            return Err(Status::bad_request(format!(
                "apply takes from 1 to {} objects",
                manifest::MAX_DOCUMENTS
            )));
        }
        // Since everything is one step, what others depend on may come after them in the file.
        let first = [
            Kind::Namespace,
            Kind::CustomResourceDefinition,
            Kind::ClusterRole,
            Kind::Role,
            Kind::PriorityClass,
            Kind::StorageClass,
            Kind::ResourceQuota,
            Kind::LimitRange,
        ];
        let rank =
            |document: &Value| first.iter().take_while(|it| document["kind"] != it.name()).count();
        let mut order: Vec<_> = documents.iter().enumerate().collect();
        order.sort_by_key(|(_, document)| rank(document));
        // Definitions join the catalog for the rest of this request, and for good once it settles.
        let catalog = self.state.catalog.clone();
        let mut outcomes: Vec<_> = order
            .into_iter()
            .map(|(index, document)| (index, self.apply_one(document, request)))
            .collect();
        self.state.catalog = catalog;
        self.warnings.clear();
        outcomes.sort_by_key(|(index, _)| *index);

        let (mut results, mut errors) = (Vec::new(), Vec::new());
        for (index, outcome) in outcomes {
            match outcome {
                Ok(result) => results.push(result),
                Err(status) if status.code >= 500 => return Err(status),
                Err(status) => errors.extend(problems(status).into_iter().map(|problem| {
                    json!({ "document": index, "field": problem.field, "message": problem.message })
                })),
            }
        }
        Ok(if errors.is_empty() {
            Reply::json(200, &json!({ "applied": true, "results": results }))
        } else {
            Reply::json(422, &json!({ "applied": false, "errors": errors }))
        })
    }

    fn apply_one(&mut self, document: &Value, request: &Request) -> Result<Value, Status> {
        let resource = self.state.catalog.of(document).map_err(|problem| Status {
            causes: vec![problem],
            ..Status::bad_request("unknown kind")
        })?;
        let (kind, schema, metadata) = (resource.kind, &resource.schema(), &document["metadata"]);
        let named = Some(metadata["namespace"].text()).filter(|namespace| !namespace.is_empty());
        let namespace = named.or(request.param("namespace")).unwrap_or("default");
        let key = Key::new(kind, namespace, metadata["name"].text());
        access::may_apply(self.state, self.caller, &key)?;
        self.validation = Validation::Strict;
        self.warnings =
            Vec::from_iter(resource.deprecation().map(|why| Problem::new("apiVersion", why)));
        // Decoded before the merge, so that a problem's path is the manifest's own.
        self.decode(schema, namespace, document.clone(), Status::bad_request)?;
        if key.name.is_empty() {
            let why = "Required value: apply finds an object by its name";
            return Err(Status::invalid(kind, "", vec![Problem::new("metadata.name", why)]));
        }
        let mut document = document.clone();
        document["metadata"].set("namespace", kind.namespaced().then_some(namespace).into());

        let live = self.find(schema, &key)?;
        // An overlay only sets fields, and keeps no record, so it and a manifest leave each other's alone.
        let merged = match &live {
            _ if !request.flag("overlay") => patch::three_way(kind, live.as_ref(), &document)?,
            Some(live) => patch::apply(kind, PatchType::Merge, live, &document)?,
            None => document,
        };
        let draft = self.decode(schema, namespace, merged, Status::bad_request)?;
        let (action, object) = match &live {
            None => ("created", self.create(schema, &key.namespace, draft)?),
            Some(live) => {
                let object = self.update(schema, &key, "", live, draft)?;
                (if object == *live { "unchanged" } else { "configured" }, object)
            }
        };
        if kind == Kind::CustomResourceDefinition {
            self.state.catalog.add(&object);
        }
        let mut result = json!({
            "kind": kind.name(),
            "resource": kind.qualified(),
            "name": *key.name,
            "uid": object["metadata"]["uid"],
            "action": action,
            "warnings": self.warnings,
        });
        result.set("namespace", kind.namespaced().then_some(namespace).into());
        if request.flag("objects") {
            result.set("object", object);
            result.set("live", live.into());
        }
        Ok(result)
    }
}

fn problems(status: Status) -> Vec<Problem> {
    match status.code {
        _ if !status.causes.is_empty() => status.causes,
        404 if status.subject.as_ref().is_some_and(|it| it.kind == Kind::Namespace.plural()) => {
            vec![Problem::new("metadata.namespace", status.message)]
        }
        _ => vec![Problem::new("", status.message)],
    }
}
