//! Whether a definition's schema is one that objects can be pruned by and held to.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::JSONSchemaProps;
use serde::Deserialize;
use serde_json::Value;

use super::{
    EMBEDDED, INT_OR_STRING, LIST_KEYS, LIST_TYPE, PRESERVE, conform, formats, rules, validate,
};
use crate::json::{list, text};
use crate::manifest::Size;
use crate::problem::{Field, Report};
use crate::text::{did_you_mean, quoted};

const TYPES: [&str; 6] = ["array", "boolean", "integer", "number", "object", "string"];
const KEYWORDS: &str = "additionalProperties allOf anyOf default description enum example \
    exclusiveMaximum exclusiveMinimum externalDocs format items maxItems maxLength maxProperties \
    maximum minItems minLength minProperties minimum multipleOf not nullable oneOf pattern \
    properties required title type uniqueItems x-kubernetes-embedded-resource \
    x-kubernetes-int-or-string x-kubernetes-list-map-keys x-kubernetes-list-type \
    x-kubernetes-map-type x-kubernetes-preserve-unknown-fields x-kubernetes-validations";
/// Of JSON Schema, but not of Kubernetes.
const UNSUPPORTED: &str =
    "$ref $schema additionalItems definitions dependencies id patternProperties";

pub(super) fn check(root: &Field, report: &mut Report) {
    if let Err(error) = JSONSchemaProps::deserialize(root.value) {
        return report.invalid(root, error);
    }
    if root.value.get("type").is_some_and(|kind| kind != "object") {
        report.invalid(&root.get("type"), "must be object at the root");
    }
    let metadata = root.get("properties").entry("metadata");
    if metadata.get("properties").keys().any(|name| name != "name" && name != "generateName") {
        report.forbidden(&metadata, "must not specify anything other than name and generateName");
    }
    node(root, true, report);
}

/// A node under `allOf`, `anyOf`, `oneOf` or `not` is not `structural`: it only adds conditions.
fn node(schema: &Field, structural: bool, report: &mut Report) {
    if report.is_full() {
        return;
    }
    keywords(schema, report);
    if structural {
        typed(schema, report);
        list_type(schema, report);
        default(schema, report);
    } else if let Some(default) = schema.find("default") {
        report.forbidden(&default, "must be undefined to be structural");
    }
    for (_, inner) in schema.get("properties").entries() {
        node(&inner, structural, report);
    }
    for (name, structural) in
        [("items", structural), ("additionalProperties", structural), ("not", false)]
    {
        if schema.value[name].is_object() {
            node(&schema.get(name), structural, report);
        }
    }
    for name in ["allOf", "anyOf", "oneOf"] {
        schema.get(name).items().for_each(|part| node(&part, false, report));
    }
}

fn keywords(schema: &Field, report: &mut Report) {
    let among = |words: &str, name: &str| words.split_whitespace().any(|word| word == name);
    for name in schema.keys().filter(|name| !among(KEYWORDS, name)) {
        if among(UNSUPPORTED, name) {
            report.forbidden(&schema.get(name), format_args!("{name} is not supported"));
        } else {
            let hint = did_you_mean(name, KEYWORDS.split_whitespace());
            let why = format!("has no effect: unknown field {}{hint}", quoted(name));
            report.warn(&schema.get(name).path, why);
        }
    }
    if schema.value["uniqueItems"] == true {
        report.forbidden(&schema.get("uniqueItems"), format_args!("use `{LIST_TYPE}: set`"));
    }
    if schema.value["items"].is_array() {
        report.forbidden(&schema.get("items"), "must be one schema, and not a list of them");
    }
    if schema.value[PRESERVE] == false {
        report.invalid(&schema.get(PRESERVE), "must be true or undefined");
    }
    let others = schema.get("additionalProperties");
    if others.is_set() && *others.value != true && schema.get("properties").keys().next().is_some()
    {
        report.forbidden(&others, "additionalProperties and properties are mutually exclusive");
    }
    if let Some(Err(error)) = schema.value["pattern"].as_str().map(validate::compile) {
        let error = error.to_string();
        let why = error.lines().last().unwrap_or_default();
        report.invalid(&schema.get("pattern"), format_args!("must be a regular expression: {why}"));
    }
    if among(formats::UNCHECKED, text(&schema.value["format"])) {
        report.warn(
            &schema.get("format").path,
            "has no effect in Skerry: this format is not checked",
        );
    }
    rules::check_definition(&schema.get(rules::RULES), report);
}

fn typed(schema: &Field, report: &mut Report) {
    let kind = schema.get("type");
    report.one_of(&kind, &TYPES);
    if !kind.is_set() && schema.value[INT_OR_STRING] != true && schema.value[PRESERVE] != true {
        report.missing(&kind, "every field that the schema names needs a type");
    }
    if kind.text() == "array" {
        report.require(&schema.get("items"));
    }
    if schema.value[EMBEDDED] == true && kind.text() != "object" {
        report.invalid(&kind, format_args!("must be object if {EMBEDDED} is true"));
    }
    report.one_of(&schema.get("x-kubernetes-map-type"), &["atomic", "granular"]);
}

fn list_type(schema: &Field, report: &mut Report) {
    let (kind, keys) = (schema.get(LIST_TYPE), schema.get(LIST_KEYS));
    report.one_of(&kind, &["atomic", "map", "set"]);
    if kind.is_set() && schema.value["type"] != "array" {
        report.invalid(&schema.get("type"), format_args!("must be array if {LIST_TYPE} is set"));
    }
    match (kind.text() == "map", list(keys.value).is_empty()) {
        (true, true) => report.missing(&keys, format_args!("must be set if {LIST_TYPE} is map")),
        (false, false) => report.invalid(&kind, format_args!("must be map if {LIST_KEYS} is set")),
        _ => {}
    }
    let item = schema.get("items");
    for key in keys.items() {
        let property = item.get("properties").entry(key.text());
        if !property.is_set() {
            report.invalid(&keys, "entries must all be names of item properties");
        } else if property.find("default").is_none()
            && !list(&item.value["required"]).contains(key.value)
        {
            report.missing(&property.get("default"), "a key must be required, or have a default");
        }
    }
}

fn default(schema: &Field, report: &mut Report) {
    let Some(default) = schema.find("default") else { return };
    let mut value: Value = default.value.clone();
    conform::prune_at(schema.value, &mut value, &default.path, &mut Report::default());
    if value != *default.value {
        report.invalid(&default, "must not have unknown fields");
    }
    conform::fill_in(schema.value, &mut value, &mut Size::default());
    validate::check(schema.value, &Field { value: &value, path: default.path }, None, report);
}
