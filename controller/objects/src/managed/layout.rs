//! Which parts of an object can have owners of their own.

use serde_json::{Map, Value};

use crate::Schema;
use crate::custom::{LIST_KEYS, LIST_TYPE, property};
use crate::json::{list, text};
use crate::schema::Shape;

/// Structs that are owned and replaced whole.
const ATOMIC: [&str; 19] = [
    "ConfigMapKeySelector",
    "EndpointAddress",
    "EndpointPort",
    "LabelSelector",
    "LocalObjectReference",
    "MatchResources",
    "NodeSelector",
    "NodeSelectorTerm",
    "ObjectFieldSelector",
    "ObjectReference",
    "OwnerReference",
    "ResourceFieldSelector",
    "RoleRef",
    "ScopeSelector",
    "SecretKeySelector",
    "ServiceBackendPort",
    "Subject",
    "TopologySelectorTerm",
    "Variable",
];

/// Fields that Go's types hold by value, so that Kubernetes never sees them added.
const ALWAYS: &str = "jobTemplate metadata names podSelector resources scaleTargetRef source spec \
    strategy template updateStrategy";

#[derive(Clone, Copy)]
pub(super) enum Layout<'a> {
    Atomic,
    /// A struct or a map of a built-in kind.
    Fields(&'static Shape),
    /// A built-in list whose items are told apart by these fields, or with none by their values.
    Items(&'static Shape, &'static [&'static str]),
    CustomRoot(&'a Value),
    /// Null where the schema preserves unknown fields.
    Custom(&'a Value),
}

/// A field of a mapping or an item of a list.
pub(super) struct Part<'a, 'v> {
    pub step: String,
    pub layout: Layout<'a>,
    pub value: &'v Value,
    /// The schema names it, as it does not an entry of a map.
    pub named: bool,
}

impl<'a> Layout<'a> {
    pub(super) fn of(schema: &'a Schema) -> Self {
        match schema.resource.kind {
            kind if kind.is_custom() => Self::CustomRoot(&schema.root),
            kind => Self::Fields(kind.shape()),
        }
    }

    /// `None` for a value that is one piece.
    pub(super) fn parts<'v>(self, value: &'v Value) -> Option<Vec<Part<'a, 'v>>> {
        match value {
            Value::Object(fields) if self.has_fields() => {
                let part = |(name, value): (&String, &'v Value)| {
                    let (layout, named) = self.field(name);
                    Part { step: format!("f:{name}"), layout, value, named }
                };
                Some(fields.iter().map(part).collect())
            }
            Value::Array(items) => {
                let (layout, keys) = self.items()?;
                let part =
                    |value| Part { step: layout.step(&keys, value), layout, value, named: false };
                Some(items.iter().map(part).collect())
            }
            _ => None,
        }
    }

    fn has_fields(self) -> bool {
        match self {
            Self::Fields(_) | Self::CustomRoot(_) => true,
            Self::Custom(schema) => schema["x-kubernetes-map-type"] != "atomic",
            Self::Atomic | Self::Items(..) => false,
        }
    }

    fn field(self, name: &str) -> (Self, bool) {
        match self {
            Self::CustomRoot(_) if name == "metadata" => (Self::Fields(Shape::metadata()), true),
            Self::CustomRoot(schema) | Self::Custom(schema) => {
                let inner = property(schema, name).unwrap_or(&Value::Null);
                (Self::Custom(inner), schema["properties"].get(name).is_some())
            }
            Self::Fields(owner) => match owner.field(name) {
                Some(shape) => (Self::built_in(owner.name(), name, shape), true),
                None => (Self::Atomic, false),
            },
            Self::Atomic | Self::Items(..) => (Self::Atomic, false),
        }
    }

    fn built_in(owner: &str, field: &str, shape: &'static Shape) -> Self {
        match shape {
            Shape::List(item) => {
                list_keys(owner, field).map_or(Self::Atomic, |keys| Self::Items(item, keys))
            }
            Shape::Map(_) if matches!(field, "selector" | "nodeSelector") => Self::Atomic,
            Shape::Struct(..) if field == "claimRef" => Self::Fields(shape),
            Shape::Struct(name, _) if ATOMIC.contains(name) => Self::Atomic,
            Shape::Struct(..) | Shape::Map(_) => Self::Fields(shape),
            _ => Self::Atomic,
        }
    }

    /// The layout of a list's items and their keys, unless the list is one piece.
    fn items(self) -> Option<(Self, Vec<&'a str>)> {
        match self {
            Self::Items(item, keys) => Some((Self::built_in("", "", item), keys.to_vec())),
            Self::Custom(schema) if schema[LIST_TYPE] == "set" => Some((Self::Atomic, Vec::new())),
            Self::Custom(schema) if schema[LIST_TYPE] == "map" => {
                let keys = list(&schema[LIST_KEYS]).iter().map(text).collect();
                Some((Self::Custom(&schema["items"]), keys))
            }
            _ => None,
        }
    }

    /// The step to an item that has this layout.
    fn step(self, keys: &[&str], item: &Value) -> String {
        if keys.is_empty() {
            return format!("v:{item}");
        }
        let value = |key: &str| match (item.get(key), self) {
            (Some(value), _) => value.clone(),
            (None, Self::Custom(schema)) => schema["properties"][key]["default"].clone(),
            (None, _) if key == "protocol" => "TCP".into(),
            (None, _) => Value::Null,
        };
        let keys: Map<_, _> = keys.iter().map(|key| ((*key).to_owned(), value(key))).collect();
        format!("k:{}", Value::from(keys))
    }

    /// What Kubernetes takes an object to hold before it exists: the structs that cannot be absent.
    pub(super) fn blank(self) -> Value {
        let Self::Fields(shape) = self else { return serde_json::json!({ "metadata": {} }) };
        let blank = |(name, inner): &'static (&str, Shape)| match (*name, inner) {
            ("containers", _) => Some((*name, Value::Array(Vec::new()))),
            ("resources", Shape::Struct("ResourceRequirements", _)) => None,
            (_, Shape::Struct(..)) if ALWAYS.split_whitespace().any(|field| field == *name) => {
                Some((*name, Self::Fields(inner).blank()))
            }
            _ => None,
        };
        shape.fields().iter().filter_map(blank).collect()
    }
}

/// Kubernetes' list type of a field: the keys of a map, none for a set.
fn list_keys(owner: &str, field: &str) -> Option<&'static [&'static str]> {
    Some(match (owner, field) {
        ("ObjectMeta", "finalizers")
        | ("NodeSpec", "podCIDRs")
        | ("ValidatingAdmissionPolicyBindingSpec", "validationActions") => &[],
        ("ObjectMeta", "ownerReferences") => &["uid"],
        ("PodSpec", "containers" | "initContainers" | "volumes" | "imagePullSecrets")
        | ("Container", "env")
        | ("ServiceAccount", "secrets")
        | ("ValidatingAdmissionPolicySpec", "matchConditions" | "variables") => &["name"],
        ("Container", "ports") => &["containerPort", "protocol"],
        ("PodSpec", "topologySpreadConstraints") => &["topologyKey", "whenUnsatisfiable"],
        ("Container", "volumeMounts") => &["mountPath"],
        ("ServiceSpec", "ports") => &["port", "protocol"],
        ("PodStatus", "podIPs") => &["ip"],
        ("NodeStatus", "addresses") => &["type"],
        (_, "conditions") if owner.ends_with("Status") && owner != "JobStatus" => &["type"],
        _ => return None,
    })
}
