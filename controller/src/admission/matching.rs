//! Which writes a policy, or one of its bindings, is about.

use serde_json::Value;
use skerry_objects::Kind;
use skerry_objects::selector::{LabelSelector, labels_of};

use super::Write;
use crate::json::Json;

pub(super) struct Matching {
    /// With none, as in a binding that does not narrow its policy, it is about every resource.
    rules: Vec<Value>,
    excluded: Vec<Value>,
    exact: bool,
    namespaces: LabelSelector,
    objects: LabelSelector,
}

impl Matching {
    pub(super) fn of(matching: &Value) -> Self {
        Self {
            rules: matching["resourceRules"].items().to_vec(),
            excluded: matching["excludeResourceRules"].items().to_vec(),
            exact: matching["matchPolicy"] == "Exact",
            namespaces: LabelSelector::from_value(&matching["namespaceSelector"]),
            objects: LabelSelector::from_value(&matching["objectSelector"]),
        }
    }

    pub(super) fn covers_resource(&self, write: &Write) -> bool {
        let applies = |rule| self.applies(rule, write);
        (self.rules.is_empty() || self.rules.iter().any(applies))
            && !self.excluded.iter().any(applies)
    }

    /// `namespace` is null for an object that is in none.
    pub(super) fn covers_labels(&self, write: &Write, namespace: &Value) -> bool {
        let namespace = if write.key.kind == Kind::Namespace { write.object() } else { namespace };
        (namespace.is_null() || self.namespaces.matches(&labels_of(namespace)))
            && write.old.into_iter().chain(write.new).any(|it| self.objects.matches(&labels_of(it)))
    }

    fn applies(&self, rule: &Value, write: &Write) -> bool {
        let (kind, names) = (write.key.kind, rule["resourceNames"].items());
        let fits = |listed: &str, word: &str| listed == "*" || listed == word;
        let lists = |list: &str, word| rule[list].items().iter().any(|it| fits(it.text(), word));
        let is_resource = |listed: &Value| {
            let (plural, subresource) =
                listed.text().split_once('/').unwrap_or((listed.text(), ""));
            fits(plural, kind.plural()) && fits(subresource, write.subresource)
        };
        // The versions of a custom kind are one object under several names.
        let any_version = !self.exact && kind.is_custom();
        lists("operations", write.operation())
            && lists("apiGroups", kind.group())
            && (any_version || lists("apiVersions", kind.version()))
            && rule["resources"].items().iter().any(is_resource)
            && fits(rule["scope"].text(), if kind.namespaced() { "Namespaced" } else { "Cluster" })
            && (names.is_empty() || names.iter().any(|name| *name == *write.key.name))
    }
}
