//! Who owns which field of an object (`metadata.managedFields`), and server-side apply.

mod apply;
mod layout;
mod set;
mod walk;

use serde_json::{Value, json};

pub use self::apply::{APPLY_PATCH, apply};
use self::layout::Layout;
use self::set::FieldSet;
use crate::json::{list, text};
use crate::manifest::{MAX_DEPTH, Size};
use crate::patch::SET_BY_SERVER;
use crate::{Kind, Schema};

/// As in Kubernetes. Past it, the oldest managers that only updated become one.
const MAX_UPDATERS: usize = 10;
const ANCIENT: &str = "ancient-changes";

/// Who writes, through what, and when.
#[derive(Clone, Copy)]
pub struct Writer<'a> {
    pub manager: &'a str,
    /// Empty for the object itself.
    pub subresource: &'a str,
    pub now: &'a str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Operation {
    Apply,
    Update,
}

#[derive(Clone, Debug, PartialEq)]
struct Entry {
    manager: String,
    operation: Operation,
    subresource: String,
    api_version: String,
    time: String,
    fields: FieldSet,
}

impl Entry {
    fn new(schema: &Schema, writer: Writer, operation: Operation) -> Self {
        Self {
            manager: writer.manager.into(),
            operation,
            subresource: writer.subresource.into(),
            api_version: schema.resource.kind.api_version().into(),
            // Kubernetes keeps no time for a change of scale.
            time: if writer.subresource == "scale" { "" } else { writer.now }.into(),
            fields: FieldSet::default(),
        }
    }

    fn parse(entry: &Value) -> Option<Self> {
        let operation = match entry["operation"].as_str()? {
            "Apply" => Operation::Apply,
            "Update" => Operation::Update,
            _ => return None,
        };
        Some(Self {
            manager: text(&entry["manager"]).into(),
            operation,
            subresource: text(&entry["subresource"]).into(),
            api_version: entry["apiVersion"].as_str()?.into(),
            time: text(&entry["time"]).into(),
            fields: FieldSet { member: false, ..FieldSet::parse(&entry["fieldsV1"])? },
        })
    }

    fn to_json(&self) -> Value {
        let mut entry = json!({
            "operation": format!("{:?}", self.operation),
            "apiVersion": self.api_version,
            "fieldsType": "FieldsV1",
            "fieldsV1": self.fields.to_json(),
        });
        for (name, value) in
            [("manager", &self.manager), ("subresource", &self.subresource), ("time", &self.time)]
        {
            if !value.is_empty() {
                entry[name] = value.as_str().into();
            }
        }
        entry
    }

    /// An applier is the same in every version, and an updater is not.
    fn owner(&self) -> (&str, Operation, &str, &str) {
        let version = if self.operation == Operation::Update { &self.api_version } else { "" };
        (&self.manager, self.operation, &self.subresource, version)
    }
}

/// The owners of an object's fields.
#[derive(Debug, Default)]
pub struct Ledger(Vec<Entry>);

impl Ledger {
    /// `None` if an entry is malformed.
    fn parse(entries: &Value) -> Option<Self> {
        list(entries).iter().map(Entry::parse).collect::<Option<_>>().map(Self)
    }

    fn of(object: &Value) -> Self {
        Self::parse(&object["metadata"]["managedFields"]).unwrap_or_default()
    }

    /// The owners after any write but an apply: the writer takes what it has changed.
    ///
    /// `requested` is the request's own `managedFields`, with which a client rewrites the ledger,
    /// or with `[{}]` clears it. An object without a ledger gets none until it is applied, so
    /// that what the controller makes stays small.
    pub fn after_update(
        schema: &Schema,
        writer: Writer,
        requested: &Value,
        old: Option<&Value>,
        new: &Value,
    ) -> Self {
        // No true record is deeper than this, and a list of such objects could not be read.
        let given = Self::parse(requested)
            .filter(|given| !given.0.is_empty() && Size::of(requested).depth <= MAX_DEPTH + 4);
        let mut ledger = match (given, old) {
            _ if *requested == json!([{}]) || *requested == json!([]) => Self::default(),
            (Some(given), _) => given,
            (None, old) => old.map(Self::of).unwrap_or_default(),
        };
        if old.is_none() || !ledger.0.is_empty() {
            ledger.update(schema, writer, old, new);
        }
        ledger
    }

    fn update(&mut self, schema: &Schema, writer: Writer, old: Option<&Value>, new: &Value) {
        let layout = Layout::of(schema);
        let mut difference = walk::compare(layout, old.unwrap_or(&layout.blank()), new);
        keep_ownable(schema, writer, &mut difference.changed);
        difference.changed.subtract(&chosen_by_server(schema.resource.kind));
        for entry in &mut self.0 {
            entry.fields.subtract(&difference.changed);
            entry.fields.subtract(&difference.removed);
        }
        if !difference.changed.is_empty() {
            let mut own = Entry::new(schema, writer, Operation::Update);
            own.fields = self.take(&own);
            own.fields.add(&difference.changed);
            self.0.push(own);
        }
    }

    /// Removes the entry of the same owner, and returns its fields.
    fn take(&mut self, like: &Entry) -> FieldSet {
        let place = self.0.iter().position(|entry| entry.owner() == like.owner());
        place.map(|place| self.0.remove(place).fields).unwrap_or_default()
    }

    /// Puts the ledger into an object that has none. If only its times would differ from `old`,
    /// they stay as they were, so that applying the same manifest again writes nothing.
    pub fn record(mut self, object: &mut Value, old: Option<&Value>) {
        self.0.retain(|entry| !entry.fields.is_empty());
        self.sort();
        self.limit_updaters();
        if self.0.is_empty() {
            return;
        }
        if let Some(old) = old.filter(|old| self.agrees_with(&Self::of(old))) {
            object["metadata"]["managedFields"] = old["metadata"]["managedFields"].clone();
            if object == old {
                return;
            }
        }
        object["metadata"]["managedFields"] = self.0.iter().map(Entry::to_json).collect();
    }

    fn sort(&mut self) {
        self.0.sort_by(|a, b| {
            (a.operation, &a.time, a.owner()).cmp(&(b.operation, &b.time, b.owner()))
        });
    }

    fn agrees_with(&self, other: &Self) -> bool {
        let same = |a: &Entry, b: &Entry| a.owner() == b.owner() && a.fields == b.fields;
        self.0.len() == other.0.len() && self.0.iter().all(|a| other.0.iter().any(|b| same(a, b)))
    }

    fn limit_updaters(&mut self) {
        let first = self.0.partition_point(|entry| entry.operation == Operation::Apply);
        let excess = (self.0.len() - first).saturating_sub(MAX_UPDATERS);
        for entry in self.0.drain(first..first + excess).collect::<Vec<_>>() {
            let oldest = &mut self.0[first];
            oldest.fields.add(&entry.fields);
            (oldest.manager, oldest.subresource) = (ANCIENT.into(), String::new());
        }
    }
}

/// What an update gains without asking, and is therefore nobody's.
fn chosen_by_server(kind: Kind) -> FieldSet {
    let spec = match kind {
        Kind::Namespace => json!({ "f:finalizers": {} }),
        Kind::Service => json!({ "f:clusterIPs": {}, "f:ipFamilies": {}, "f:ipFamilyPolicy": {} }),
        _ => return FieldSet::default(),
    };
    FieldSet::parse(&json!({ "f:spec": spec })).unwrap_or_default()
}

/// Drops what says which object it is, what the server sets, and what the writer cannot write.
fn keep_ownable(schema: &Schema, writer: Writer, fields: &mut FieldSet) {
    fields.member = false;
    fields.children.retain(|step, _| match step.as_str() {
        "f:apiVersion" | "f:kind" => false,
        _ if !schema.resource.has_status() => true,
        step => (step == "f:status") == (writer.subresource == "status"),
    });
    if let Some(mut metadata) = fields.children.remove("f:metadata") {
        metadata.member = false;
        for name in SET_BY_SERVER.into_iter().chain(["name", "namespace"]) {
            metadata.children.remove(&format!("f:{name}"));
        }
        fields.put("f:metadata", metadata);
    }
}

#[cfg(test)]
mod tests;
