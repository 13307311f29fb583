//! Sets of fields, as `managedFields` writes them.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

/// A tree of steps: `f:NAME` into a mapping, `k:{KEYS}` or `v:VALUE` into a list.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct FieldSet {
    /// The place itself is in the set, and not only things below it.
    pub member: bool,
    /// None of them is empty.
    pub children: BTreeMap<String, FieldSet>,
}

impl FieldSet {
    pub(super) fn is_empty(&self) -> bool {
        !self.member && self.children.is_empty()
    }

    pub(super) fn put(&mut self, step: &str, child: Self) {
        if !child.is_empty() {
            self.children.insert(step.to_owned(), child);
        }
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.member |= other.member;
        for (step, child) in &other.children {
            self.children.entry(step.clone()).or_default().add(child);
        }
    }

    pub(super) fn subtract(&mut self, other: &Self) {
        self.member &= !other.member;
        self.children.retain(|step, child| {
            other.children.get(step).into_iter().for_each(|other| child.subtract(other));
            !child.is_empty()
        });
    }

    pub(super) fn common(&self, other: &Self) -> Self {
        let mut common = Self { member: self.member && other.member, ..Self::default() };
        for (step, child) in &self.children {
            if let Some(other) = other.children.get(step) {
                common.put(step, child.common(other));
            }
        }
        common
    }

    /// `None` unless it is in the format `FieldsV1`.
    pub(super) fn parse(value: &Value) -> Option<Self> {
        let steps = value.as_object()?;
        let mut set = Self { member: steps.is_empty(), ..Self::default() };
        for (step, child) in steps {
            match step.as_str() {
                "." => set.member = true,
                _ if matches!(step.get(..2), Some("f:" | "k:" | "v:" | "i:")) => {
                    set.put(step, Self::parse(child)?);
                }
                _ => return None,
            }
        }
        Some(set)
    }

    pub(super) fn to_json(&self) -> Value {
        let children = self.children.iter().map(|(step, child)| (step.clone(), child.to_json()));
        let mut steps: Map<_, _> = children.collect();
        if self.member && !steps.is_empty() {
            steps.insert(".".into(), Map::new().into());
        }
        steps.into()
    }

    /// Adds members to `paths` until it has `most`, as in `.spec.containers[name="web"].image`.
    pub(super) fn spell(&self, path: &str, most: usize, paths: &mut Vec<String>) {
        if self.member && paths.len() < most {
            paths.push(path.to_owned());
        }
        for (step, child) in &self.children {
            if paths.len() < most {
                child.spell(&format!("{path}{}", spelled(step)), most, paths);
            }
        }
    }
}

fn spelled(step: &str) -> String {
    match step.split_once(':').unwrap_or_default() {
        ("f", name) => format!(".{name}"),
        ("k", keys) => {
            let keys: Map<String, Value> = serde_json::from_str(keys).unwrap_or_default();
            let keys: Vec<_> = keys.iter().map(|(key, value)| format!("{key}={value}")).collect();
            format!("[{}]", keys.join(","))
        }
        (_, value) => format!("[={value}]"),
    }
}
