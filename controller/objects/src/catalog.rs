//! Every resource that a cluster serves.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;

use crate::json::text;
use crate::{Kind, Problem, Resource, custom};

/// The built-in resources, and those of the definitions that were added. Cheap to clone.
#[derive(Clone, Debug, Default)]
pub struct Catalog {
    /// By the definition's name, with the preferred version first, served or not.
    defined: Arc<BTreeMap<String, Vec<Resource>>>,
}

impl Catalog {
    /// Takes in a CustomResourceDefinition, in place of any of its name.
    pub fn add(&mut self, definition: &Value) {
        let name = text(&definition["metadata"]["name"]).to_owned();
        Arc::make_mut(&mut self.defined).insert(name, custom::resources(definition));
    }

    pub fn remove(&mut self, name: &str) {
        Arc::make_mut(&mut self.defined).remove(name);
    }

    /// The built-in ones first, and a kind's preferred version before its others.
    pub fn resources(&self) -> impl Iterator<Item = Resource> + use<'_> {
        Kind::ALL.iter().copied().map(Resource::from).chain(self.served().cloned())
    }

    fn served(&self) -> impl Iterator<Item = &Resource> {
        self.defined.values().flatten().filter(|resource| resource.is_served())
    }

    /// One for each definition, whether or not it is served.
    pub fn custom_kinds(&self) -> impl Iterator<Item = Kind> + use<'_> {
        self.defined.values().filter_map(|versions| Some(versions.first()?.kind))
    }

    /// The kind that the definition of this name adds.
    pub fn defined_by(&self, name: &str) -> Option<Kind> {
        Some(self.defined.get(name)?.first()?.kind)
    }

    /// The custom kind that an owner reference names, in whatever version.
    pub fn custom_kind(&self, group: &str, name: &str) -> Option<Kind> {
        self.custom_kinds().find(|kind| kind.group() == group && kind.name() == name)
    }

    /// What a path names.
    pub fn at(&self, api_version: &str, plural: &str) -> Option<Resource> {
        let is_here = |kind: Kind| kind.api_version() == api_version;
        if let Some(kind) = Kind::from_plural(plural).filter(|kind| is_here(*kind)) {
            return Some(kind.into());
        }
        let (group, _) = api_version.split_once('/')?;
        let versions = self.defined.get(&format!("{plural}.{group}"))?;
        versions.iter().find(|resource| resource.is_served() && is_here(resource.kind)).cloned()
    }

    /// A custom kind that is not served comes back without its schema, columns and subresources.
    pub fn resource(&self, kind: Kind) -> Resource {
        self.at(kind.api_version(), kind.plural()).unwrap_or_else(|| kind.into())
    }

    /// The resource that an object's `apiVersion` and `kind` name.
    pub fn of(&self, object: &Value) -> Result<Resource, Problem> {
        let named = || self.served().filter(|resource| object["kind"] == resource.kind.name());
        if let Some(resource) = named().find(|it| object["apiVersion"] == it.kind.api_version()) {
            return Ok(resource.clone());
        }
        Kind::of(object).map(Resource::from).map_err(|problem| match named().next() {
            Some(Resource { kind, .. }) if problem.field == "kind" => {
                let advice = format!("for kind {kind}, use `apiVersion: {}`", kind.api_version());
                Problem::new("apiVersion", advice)
            }
            _ => problem,
        })
    }

    /// Reads a resource as people type it at kubectl. A built-in one wins over a custom one.
    pub fn alias(&self, alias: &str) -> Result<Resource, Problem> {
        Kind::from_alias(alias).map(Resource::from).or_else(|problem| {
            let lower = alias.to_lowercase();
            let (word, group) = lower.split_once('.').unwrap_or((&lower, ""));
            let answers = |resource: &&Resource| {
                let kind = resource.kind;
                let names = [kind.plural(), kind.singular(), resource.singular()];
                (names.contains(&word) || resource.short_names().contains(&word))
                    && kind.is_in(group)
            };
            self.served().find(answers).cloned().ok_or(problem)
        })
    }
}
