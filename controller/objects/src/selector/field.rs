use serde_json::Value;

use super::{SelectorError, comparison};
use crate::json::plain;
use crate::text::{did_you_mean, quoted};
use crate::{Kind, Resource};

/// Comparisons that must all hold. With none, it selects everything.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FieldSelector {
    terms: Vec<Term>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Term {
    field: String,
    equal: bool,
    value: String,
}

/// The fields that Kubernetes lets a client select on.
fn offered(resource: &Resource) -> impl Iterator<Item = &str> {
    let own = match resource.kind {
        Kind::Namespace => "status.phase",
        Kind::Node => "spec.unschedulable",
        Kind::Pod => {
            "spec.nodeName spec.restartPolicy spec.schedulerName spec.serviceAccountName spec.hostNetwork \
             status.phase status.podIP status.nominatedNodeName"
        }
        Kind::ReplicaSet => "status.replicas",
        Kind::Job => "status.successful",
        Kind::Secret => "type",
        Kind::Service => "spec.clusterIP spec.type",
        Kind::Event => {
            "involvedObject.kind involvedObject.namespace involvedObject.name involvedObject.uid \
             involvedObject.apiVersion involvedObject.resourceVersion involvedObject.fieldPath \
             reason reportingComponent source type"
        }
        _ => "",
    };
    ["metadata.name", "metadata.namespace"]
        .into_iter()
        .chain(own.split_whitespace())
        .chain(resource.selectable())
}

fn read(object: &Value, field: &str) -> String {
    match (field, field.split('.').fold(object, |value, name| &value[name])) {
        ("spec.unschedulable" | "spec.hostNetwork", Value::Null) => "false".into(),
        ("status.replicas", Value::Null) => "0".into(),
        ("status.successful", _) => object["status"]["succeeded"].as_i64().unwrap_or(0).to_string(),
        ("source", source) => {
            plain(source.get("component").unwrap_or(&object["reportingComponent"]))
        }
        (_, value) => plain(value),
    }
}

impl FieldSelector {
    /// Reads kubectl's `--field-selector` syntax: `spec.nodeName=a,status.phase!=Running`.
    pub fn parse(resource: impl Into<Resource>, selector: &str) -> Result<Self, SelectorError> {
        let resource = &resource.into();
        let mut escaped = false;
        let between_terms = |c| {
            let splits = c == ',' && !escaped;
            escaped = c == '\\' && !escaped;
            splits
        };
        let terms =
            selector.split(between_terms).filter(|term| !term.trim().is_empty()).map(|term| {
                let (name, equal, value) = comparison(term)
                    .ok_or_else(|| SelectorError::new(term, "write field=value or field!=value"))?;
                let field = offered(resource).find(|field| *field == name).ok_or_else(|| {
                    let (all, hint) = (
                        offered(resource).collect::<Vec<_>>().join(", "),
                        did_you_mean(name, offered(resource)),
                    );
                    let why = format!(
                        "field label not supported: {}; {} offer {all}{hint}",
                        quoted(name),
                        resource.kind.plural()
                    );
                    SelectorError::new(term, why)
                })?;
                Ok(Term { field: field.into(), equal, value: unescape(value) })
            });
        Ok(Self { terms: terms.collect::<Result<_, _>>()? })
    }

    pub fn is_empty(&self) -> bool {
        self.terms.is_empty()
    }

    pub fn matches(&self, object: &Value) -> bool {
        self.terms.iter().all(|term| (read(object, &term.field) == term.value) == term.equal)
    }

    /// The value that `field` must have, for a caller that can look it up in an index.
    pub fn exact(&self, field: &str) -> Option<&str> {
        self.terms
            .iter()
            .find(|term| term.equal && term.field == field)
            .map(|term| term.value.as_str())
    }
}

fn unescape(value: &str) -> String {
    let mut chars = value.chars();
    std::iter::from_fn(|| {
        chars.next().map(|c| if c == '\\' { chars.next().unwrap_or(c) } else { c })
    })
    .collect()
}
