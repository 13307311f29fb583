//! A kind as it is served: its names, subresources, columns and schema.

use std::sync::Arc;

use jiff::Timestamp;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

use crate::custom::{self, Version};
use crate::decode::decode_leniently;
use crate::json::{list, text};
use crate::manifest::{MAX_DEPTH, Size};
use crate::problem::{Field, Report};
use crate::selector::LabelSelector;
use crate::table::{self, Heading};
use crate::{Admitted, Decoded, Kind, Problem, admit};

const REFERENCES: &str = "#/components/schemas/";

#[derive(Clone, Debug)]
pub struct Resource {
    pub kind: Kind,
    pub(crate) custom: Option<Arc<Version>>,
}

impl From<Kind> for Resource {
    fn from(kind: Kind) -> Self {
        Self { kind, custom: None }
    }
}

impl Resource {
    /// A field of the definition's `names`, or null.
    fn named(&self, field: &str) -> &Value {
        self.custom.as_ref().map_or(&Value::Null, |custom| &custom.names[field])
    }

    /// A field of the definition's entry in `versions`, or null.
    fn setting(&self, field: &str) -> &Value {
        self.custom.as_ref().map_or(&Value::Null, |custom| &custom.settings[field])
    }

    pub fn singular(&self) -> &str {
        self.named("singular").as_str().unwrap_or(self.kind.singular())
    }

    pub fn list_kind(&self) -> String {
        self.named("listKind").as_str().map_or_else(|| format!("{}List", self.kind), str::to_owned)
    }

    pub fn short_names(&self) -> Vec<&str> {
        let custom = list(self.named("shortNames")).iter().map(text);
        custom.chain(self.kind.short_names().iter().copied()).collect()
    }

    pub fn categories(&self) -> Vec<&str> {
        match self.kind {
            Kind::Pod | Kind::Service | Kind::HorizontalPodAutoscaler => vec!["all"],
            kind if kind.pod_template().is_some() => vec!["all"],
            Kind::CustomResourceDefinition
            | Kind::ValidatingAdmissionPolicy
            | Kind::ValidatingAdmissionPolicyBinding => vec!["api-extensions"],
            _ => list(self.named("categories")).iter().map(text).collect(),
        }
    }

    pub fn verbs(&self) -> &'static [&'static str] {
        const VERBS: [&str; 8] =
            ["create", "delete", "get", "list", "patch", "update", "watch", "deletecollection"];
        if self.kind == Kind::Namespace { &VERBS[..7] } else { &VERBS }
    }

    pub(crate) fn is_served(&self) -> bool {
        *self.setting("served") != false
    }

    /// Its definition is being deleted.
    pub fn is_ending(&self) -> bool {
        self.custom.as_ref().is_some_and(|custom| custom.ending)
    }

    /// The kind in the version that its objects are stored in.
    pub fn stored_as(&self) -> Kind {
        self.custom.as_ref().map_or(self.kind, |custom| custom.stored_as)
    }

    /// What to tell whoever uses a deprecated version.
    pub fn deprecation(&self) -> Option<String> {
        let plain = || format!("{} {} is deprecated", self.kind.api_version(), self.kind);
        (*self.setting("deprecated") == true)
            .then(|| self.setting("deprecationWarning").as_str().map_or_else(plain, str::to_owned))
    }

    /// Whether `status` is written apart from the rest, through its subresource.
    pub fn has_status(&self) -> bool {
        self.kind.has_status() || !self.setting("subresources")["status"].is_null()
    }

    pub fn has_scale(&self) -> bool {
        self.replicas_path().is_some()
    }

    /// The fields that lead to the wanted number of replicas.
    pub fn replicas_path(&self) -> Option<Vec<&str>> {
        match self.kind {
            Kind::Deployment | Kind::ReplicaSet | Kind::StatefulSet => {
                Some(vec!["spec", "replicas"])
            }
            _ => self.scale_path("specReplicasPath"),
        }
    }

    fn scale_path(&self, name: &str) -> Option<Vec<&str>> {
        Some(self.setting("subresources")["scale"][name].as_str()?.split('.').skip(1).collect())
    }

    /// The object as its `scale` subresource shows it.
    pub fn scale_of(&self, object: &Value) -> Value {
        let at = |path: Option<Vec<&str>>| match path {
            Some(path) => path.into_iter().fold(object, |value, name| &value[name]).clone(),
            None => Value::Null,
        };
        let (replicas, selector) = if self.kind.is_custom() {
            (at(self.scale_path("statusReplicasPath")), at(self.scale_path("labelSelectorPath")))
        } else {
            let selector = LabelSelector::from_value(&object["spec"]["selector"]);
            (object["status"]["replicas"].clone(), selector.to_string().into())
        };
        let mut scale = json!({
            "apiVersion": "autoscaling/v1",
            "kind": "Scale",
            "spec": {},
            "status": { "replicas": replicas.as_i64().unwrap_or(0) },
        });
        for field in ["name", "namespace", "uid", "resourceVersion", "creationTimestamp"] {
            if let Some(value) = object["metadata"].get(field) {
                scale["metadata"][field] = value.clone();
            }
        }
        if let Some(wanted) = at(self.replicas_path()).as_i64().filter(|wanted| *wanted != 0) {
            scale["spec"]["replicas"] = wanted.into();
        }
        if selector.is_string() {
            scale["status"]["selector"] = selector;
        }
        scale
    }

    /// The fields of a custom resource that a field selector may name.
    pub(crate) fn selectable(&self) -> impl Iterator<Item = &str> {
        let fields = list(self.setting("selectableFields")).iter();
        fields.map(|field| text(&field["jsonPath"]).trim_start_matches('.'))
    }

    pub fn columns(&self) -> Vec<Heading> {
        let mut headings = table::headings(self.kind);
        if let Some(columns) = self.setting("additionalPrinterColumns").as_array() {
            headings.truncate(1);
            headings.extend(columns.iter().map(custom::columns::heading));
        }
        headings
    }

    /// One for each of [`Self::columns`], safe to print.
    pub fn cells(&self, object: &Value, now: Timestamp) -> Vec<Value> {
        let mut cells: Vec<_> =
            table::row(self.kind, object, true, now).into_iter().map(Value::from).collect();
        if let Some(columns) = self.setting("additionalPrinterColumns").as_array() {
            cells.truncate(1);
            cells.extend(columns.iter().map(|column| custom::columns::cell(column, object, now)));
        }
        cells
    }

    /// The name of the kind's OpenAPI schema, and that schema with all that it refers to.
    pub fn definitions(&self) -> (String, Map<String, Value>) {
        let mut settings = SchemaSettings::openapi3();
        settings.transforms.clear();
        let mut generator = settings.into_generator();
        let reference = self.kind.define(&mut generator).to_value();
        let mut definitions = generator.take_definitions(false);
        if !self.kind.is_custom() {
            return (text(&reference["$ref"]).trim_start_matches(REFERENCES).into(), definitions);
        }
        let group: Vec<_> = self.kind.group().rsplit('.').collect();
        let name = format!("{}.{}.{}", group.join("."), self.kind.version(), self.kind);
        let mut root = self.schema().root;
        root["properties"]["apiVersion"] = json!({ "type": "string" });
        root["properties"]["kind"] = json!({ "type": "string" });
        root["properties"]["metadata"] = json!({ "allOf": [reference] });
        definitions.insert(name.clone(), root);
        (name, definitions)
    }

    /// Parses a custom resource's schema, so keep the result for the length of a request.
    pub fn schema(&self) -> Schema {
        let root = self.custom.as_ref().and_then(|it| serde_json::from_str(&it.schema).ok());
        Schema { resource: self.clone(), root: root.unwrap_or_default() }
    }
}

/// What the objects of one resource are held to.
#[derive(Debug)]
pub struct Schema {
    pub resource: Resource,
    /// Null for a built-in kind.
    pub(crate) root: Value,
}

impl Schema {
    /// Like [`crate::decode`], but unknown fields are dropped, and listed for the caller to judge.
    pub fn decode(&self, object: Value) -> Result<Decoded, Vec<Problem>> {
        // A custom object can nest as it likes, and must still be readable inside a list.
        if Size::of(&object).depth > MAX_DEPTH {
            let why = format!("the object is nested deeper than {MAX_DEPTH} levels");
            return Err(vec![Problem::new("", why)]);
        }
        let mut decoded = decode_leniently(self.resource.kind, object)?;
        if !self.root.is_null() {
            let mut report = Report { errors: Vec::new(), warnings: decoded.unknown };
            custom::conform::prune(&self.root, &mut decoded.object, &mut report);
            decoded.unknown = report.warnings;
        }
        Ok(decoded)
    }

    /// Like [`crate::admit`], with a custom resource's defaults and rules. The object is decoded.
    pub fn admit(&self, mut object: Value, old: Option<&Value>) -> Result<Admitted, Vec<Problem>> {
        let mut report = Report::default();
        if !self.root.is_null() {
            custom::conform::fill(&self.root, &mut object, &mut report);
            custom::validate::check(&self.root, &Field::root(&object), old, &mut report);
        }
        if let Some(custom) = self.resource.custom.as_ref().filter(|_| report.errors.is_empty()) {
            custom.rules.check(&self.root, &object, old, &mut report);
        }
        match admit(self.resource.kind, object, old) {
            Ok(admitted) if report.errors.is_empty() => Ok(admitted),
            other => Err(other.err().into_iter().flatten().chain(report.errors).collect()),
        }
    }

    /// Checks an object of which only the decoded status has changed.
    pub fn admit_status(&self, object: Value, old: &Value) -> Result<Admitted, Vec<Problem>> {
        if self.root.is_null() {
            Ok(Admitted { object, warnings: Vec::new() })
        } else {
            self.admit(object, Some(old))
        }
    }

    /// Makes a stored object one of this version, with the defaults of today's schema.
    pub fn present(&self, object: &mut Value) {
        if !self.root.is_null() && object.is_object() {
            object["apiVersion"] = self.resource.kind.api_version().into();
            custom::conform::prune(&self.root, object, &mut Report::default());
            custom::conform::fill(&self.root, object, &mut Report::default());
        }
    }
}
