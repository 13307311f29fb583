//! Which objects a call is about.

use anyhow::{Result, ensure};
use serde_json::Value;
use skerry_objects::Kind;
use skerry_objects::patch::PatchType;
use skerry_objects::selector::LabelSelector;
use skerry_protocol::api::{Method, Request};

use crate::json;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Query {
    pub kind: Kind,
    /// `None` for all of them, and for a kind that has none.
    pub namespace: Option<String>,
    pub name: Option<String>,
    pub labels: String,
    pub fields: String,
}

impl Query {
    pub(crate) fn all(kind: Kind, namespace: Option<&str>) -> Self {
        let namespace = namespace.filter(|_| kind.namespaced()).map(str::to_owned);
        Self { kind, namespace, name: None, labels: String::new(), fields: String::new() }
    }

    pub(crate) fn named(kind: Kind, namespace: Option<&str>, name: &str) -> Self {
        Self { name: Some(name.to_owned()), ..Self::all(kind, namespace) }
    }

    pub(crate) fn of(kind: Kind, object: &Value) -> Self {
        Self::named(kind, json::namespace(object), json::name(object))
    }

    /// The objects of a kind that the selector of a workload or a Service picks.
    pub(crate) fn selected_by(kind: Kind, owner: &Value) -> Self {
        let selector = &owner["spec"]["selector"];
        let labels = if owner["kind"] == Kind::Service.name() {
            json::pairs(selector).join(",")
        } else {
            LabelSelector::from_value(selector).to_string()
        };
        Self { labels, ..Self::all(kind, json::namespace(owner)) }
    }

    pub(crate) fn with_fields(self, fields: String) -> Self {
        Self { fields, ..self }
    }

    pub(crate) fn path(&self) -> String {
        self.kind.path(self.namespace.as_deref(), self.name.as_deref())
    }

    pub(crate) fn patch(&self, how: PatchType, patch: &Value) -> Request {
        Request::new(Method::Patch, self.path()).with_body(how.content_type(), patch.to_string())
    }

    /// A name becomes a field selector, which is also how one object is watched.
    pub(super) fn list(&self) -> Request {
        let by_name = self.name.iter().map(|name| format!("metadata.name={name}"));
        let fields = by_name.chain([self.fields.clone()]).filter(|term| !term.is_empty());
        Request::new(Method::Get, self.kind.path(self.namespace.as_deref(), None))
            .with_param("labelSelector", &self.labels)
            .with_param("fieldSelector", fields.collect::<Vec<_>>().join(","))
    }
}

/// Refuses a name that would make a path lead somewhere else.
pub(crate) fn check_segment(what: &str, name: &str) -> Result<()> {
    ensure!(!name.is_empty(), "{what} may not be empty");
    let strays = matches!(name, "." | "..") || name.contains(['/', '%']);
    ensure!(!strays, "invalid {what} {name:?}: it may not be '.' or '..', or contain '/' or '%'");
    Ok(())
}
