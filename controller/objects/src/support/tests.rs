use std::collections::BTreeMap;

use super::*;
use crate::{Kind, manifest};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/manifests.md");
const TABLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/compatibility.md");
const MARKER: &str = "<!-- The rest is generated: UPDATE_DOCS=1 cargo test -p skerry-objects -->\n";

/// The structs that a manifest can reach through honoured fields.
fn reachable(shape: &'static Shape, found: &mut BTreeMap<&'static str, &'static Shape>) {
    found.insert(shape.name(), shape);
    for (name, field) in shape.fields() {
        let rules = INDEX.get(&(shape.name(), *name)).into_iter().flatten();
        if rules.into_iter().any(|rule| rule.verdict == Verdict::Honoured) {
            reachable(field.item(), found);
        }
    }
}

#[test]
fn rules_and_types_cover_each_other() {
    let mut types = BTreeMap::new();
    Kind::ALL.iter().for_each(|kind| reachable(kind.shape(), &mut types));
    for (owner, field) in INDEX.keys().filter(|(owner, _)| *owner != RESOURCE_LIST) {
        assert!(
            types.get(owner).is_some_and(|shape| shape.field(field).is_some()),
            "no field {owner}.{field}"
        );
    }
    for name in types.keys().filter(|name| !name.is_empty()) {
        assert!(INDEX.keys().any(|(owner, _)| owner == name), "no rules for {name}");
    }
}

fn code<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    words.into_iter().map(|word| format!("`{word}`")).collect::<Vec<_>>().join(", ")
}

fn tables() -> String {
    let mut page = String::from(
        "\n### Kinds\n\n| Kind | apiVersion | Scope | On the command line |\n|---|---|---|---|\n",
    );
    for kind in Kind::ALL {
        let names = code(
            [kind.plural(), kind.singular()].into_iter().chain(kind.short_names().iter().copied()),
        );
        let scope = if kind.namespaced() { "namespace" } else { "cluster" };
        page += &format!("| {kind} | `{}` | {scope} | {names} |\n", kind.api_version());
    }
    page += "\n### Fields\n\n| In | Fields | Are | Note |\n|---|---|---|---|\n";
    for (types, rules) in RULES {
        for (index, rule) in rules.iter().enumerate() {
            let types = if index == 0 {
                Vec::from_iter(types.split_whitespace()).join(", ")
            } else {
                String::new()
            };
            let mut verdict = format!("{:?}", rule.verdict).to_lowercase();
            for (word, values) in [("if", rule.only), ("unless", rule.unless)] {
                if !values.is_empty() {
                    verdict += &format!(
                        " {word} {}",
                        code(values.iter().copied()).replace("`, `", "` or `")
                    );
                }
            }
            page += &format!(
                "| {types} | {} | {verdict} | {} |\n",
                code(rule.fields.split_whitespace()),
                rule.why
            );
        }
    }
    page
}

#[test]
fn the_manual_is_in_step() {
    let page = std::fs::read_to_string(TABLES).unwrap();
    let (prose, generated) = page.split_once(MARKER).unwrap();
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(TABLES, format!("{prose}{MARKER}{}", tables())).unwrap();
    } else {
        assert!(
            generated == tables(),
            "docs/compatibility.md is behind the code: run this test with UPDATE_DOCS=1"
        );
    }
    let prose = std::fs::read_to_string(PAGE).unwrap();
    for row in [
        format!("| Size of a file | {} MiB |", manifest::MAX_BYTES >> 20),
        format!("| Objects in a file | {} |", manifest::MAX_DOCUMENTS),
        format!("| Values in a file, with those that aliases copy | {} |", manifest::MAX_VALUES),
        format!("| Text that anchors and aliases copy | {} MiB |", manifest::MAX_ALIAS_BYTES >> 20),
        format!("| Nesting | {} levels |", manifest::MAX_DEPTH),
    ] {
        assert!(prose.contains(&row), "docs/manifests.md lacks: {row}");
    }
}
