//! What the differential test cannot show: limits, and a schema that changes under its objects.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::testing::{admitted, try_admit, with, yaml};
use crate::{Catalog, Kind, Problem, Resource};

fn definition(spec: &str, version: &str) -> Value {
    yaml(&format!(
        "{{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {{name: pods.example.com}},
          spec: {{group: example.com, scope: Namespaced, names: {{kind: Seed, plural: pods, shortNames: [sd]}},
          versions: [{{name: v1, served: true, storage: true,
            schema: {{openAPIV3Schema: {{type: object, properties: {{spec: {spec}}}}}}}, {version}}}]}}}}"
    ))
}

fn resource(spec: &str, version: &str) -> Resource {
    let mut catalog = Catalog::default();
    catalog.add(&admitted(definition(spec, version), None).object);
    catalog.alias("sd").unwrap()
}

fn seed(spec: Value) -> Value {
    json!({ "apiVersion": "example.com/v1", "kind": "Seed", "metadata": { "name": "a" }, "spec": spec })
}

fn admit(resource: &Resource, object: Value, old: Option<&Value>) -> Result<Value, String> {
    let schema = resource.schema();
    let outcome = schema.decode(object).and_then(|decoded| schema.admit(decoded.object, old));
    outcome.map(|it| it.object).map_err(|all| all.iter().map(Problem::to_string).collect())
}

#[test]
fn a_custom_kind_does_not_shadow_a_built_in_one() {
    let mut catalog = Catalog::default();
    catalog.add(&definition("{type: string}", ""));
    assert_eq!(catalog.alias("pods").unwrap().kind, Kind::Pod);
    for alias in ["pods.example.com", "pods.v1.example.com", "Seed", "sd"] {
        assert_eq!(catalog.alias(alias).unwrap().kind.name(), "Seed", "{alias}");
    }
    assert_eq!(catalog.at("example.com/v1", "pods").unwrap().kind.name(), "Seed");
    let problem = catalog.of(&with(seed(1.into()), "apiVersion: example.com/v2")).unwrap_err();
    assert!(problem.message.contains("apiVersion: example.com/v1"), "{problem}");
    let own = "metadata: {name: pods.skerry.dev}, spec: {group: skerry.dev}";
    let problems = try_admit(with(definition("{type: string}", ""), own), None).unwrap_err();
    assert!(problems[0].message.contains("serves this group itself"), "{problems:?}");
}

#[test]
fn a_stricter_schema_lets_an_older_object_change_elsewhere() {
    let strict = resource(
        "{type: object, properties: {a: {type: integer, maximum: 5}, b: {type: integer, default: 1}}}",
        "",
    );
    let mut old = seed(json!({ "a": 9, "gone": 1 }));
    strict.schema().present(&mut old);
    assert_eq!(old["spec"], json!({ "a": 9, "b": 1 }));
    admit(&strict, seed(json!({ "a": 9, "b": 2 })), Some(&old)).unwrap();
    assert!(admit(&strict, seed(json!({ "a": 8 })), Some(&old)).unwrap_err().contains("spec.a"));
}

#[test]
fn a_rule_that_cannot_run_is_named_and_skipped() {
    let spec = "{type: string, x-kubernetes-validations: [{rule: 'isURL(self)'}, {rule: 'size(self) < 3', message: short}]}";
    let warnings = admitted(definition(spec, ""), None).warnings;
    assert!(matches!(&warnings[..], [one] if one.field.ends_with("[0].rule")), "{warnings:?}");
    admit(&resource(spec, ""), seed("ab".into()), None).unwrap();
    assert_eq!(
        admit(&resource(spec, ""), seed("abc".into()), None).unwrap_err(),
        "spec: Invalid value: short"
    );
}

#[test]
fn what_would_grow_without_end_is_refused() {
    let default = "x".repeat(10_000);
    let items =
        format!("{{type: object, properties: {{a: {{type: string, default: {default}}}}}}}");
    let swelling = resource(&format!("{{type: array, items: {items}}}"), "");
    assert!(
        admit(&swelling, seed(vec![json!({}); 1000].into()), None)
            .unwrap_err()
            .contains("too large")
    );

    let free = resource("{x-kubernetes-preserve-unknown-fields: true}", "");
    let deep = (0..100).fold(json!(1), |inner, _| json!([inner]));
    assert!(admit(&free, seed(deep), None).unwrap_err().contains("nested deeper"));
}

#[test]
fn printer_columns_keep_their_types_and_print_no_escapes() {
    let columns = r#"additionalPrinterColumns: [
        {name: Text, type: string, jsonPath: '.spec[?(@.k=="b")].v'}, {name: n1, type: integer, jsonPath: '.spec[0].v', priority: 1},
        {name: None, type: integer, jsonPath: '.spec[1].v'}]"#;
    let resource = resource("{x-kubernetes-preserve-unknown-fields: true}", columns);
    let headings: Vec<_> = resource.columns().into_iter().map(|it| (it.name, it.wide)).collect();
    assert_eq!(headings[1..3], [("TEXT".into(), false), ("N1".into(), true)]);
    let object = seed(json!([{ "k": "a", "v": 7 }, { "k": "b", "v": "\u{1b}[2J" }]));
    let cells = resource.cells(&object, Timestamp::UNIX_EPOCH);
    assert_eq!((&cells[0], &cells[2], &cells[3]), (&"a".into(), &7.into(), &Value::Null));
    assert!(
        cells[1].as_str().is_some_and(|text| text.ends_with("[2J") && !text.contains('\u{1b}'))
    );
}
