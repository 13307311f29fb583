//! The types' own schemas, with what Kubernetes' clients look for besides.

use serde_json::{Map, Value, json};
use skerry_objects::{Resource, patch};

use crate::https::served::Served;

const KINDS: &str = "x-kubernetes-group-version-kind";

pub(super) fn reference(name: &str) -> Value {
    json!({ "$ref": format!("#/components/schemas/{name}") })
}

/// Adds a kind, whose own schema is named `root`, its list, and the types that they use.
pub(super) fn add(
    served: &Served,
    root: &str,
    definitions: Map<String, Value>,
    schemas: &mut Map<String, Value>,
) {
    for (name, mut schema) in definitions.into_iter().filter(|(_, schema)| schema.is_object()) {
        if name == root {
            schema[KINDS] = json!([served.group_version_kind()]);
        } else if schemas.contains_key(&name) {
            continue;
        }
        // A custom kind may be named like a built-in type, and never merges like one.
        let type_name = name.rsplit('.').next().filter(|_| name != root || !served.is_custom());
        adapt(type_name.unwrap_or_default(), &mut schema);
        schemas.insert(name, schema);
    }
    let mut kind = served.group_version_kind();
    kind["kind"] = served.stored.as_ref().map(Resource::list_kind).into();
    let text = json!({ "type": "string" });
    let list = json!({
        "type": "object",
        "required": ["items"],
        "properties": {
            "apiVersion": text,
            "kind": text,
            "metadata": { "type": "object", "properties": { "continue": text, "resourceVersion": text } },
            "items": { "type": "array", "items": reference(root) },
        },
        KINDS: [kind],
    });
    schemas.insert(format!("{root}List"), list);
}

fn adapt(type_name: &str, schema: &mut Value) {
    if schema["x-kubernetes-int-or-string"] == true {
        let number = if type_name == "Quantity" { "number" } else { "integer" };
        schema["oneOf"] = json!([{ "type": "string" }, { "type": number }]);
    }
    let properties = schema.get_mut("properties").and_then(Value::as_object_mut);
    for (field, property) in properties.into_iter().flatten() {
        let Some(property) = property.as_object_mut() else { continue };
        // OpenAPI 3.0 ignores whatever stands beside a reference.
        if let Some(target) = property.remove("$ref") {
            property.insert("allOf".into(), json!([{ "$ref": target }]));
        }
        // `kubectl apply` works its patch out from these.
        if let Some((strategy, key)) = patch::strategy(type_name, field) {
            property.insert("x-kubernetes-patch-strategy".into(), strategy.into());
            property.extend(key.map(|key| ("x-kubernetes-patch-merge-key".into(), key.into())));
        }
    }
}
