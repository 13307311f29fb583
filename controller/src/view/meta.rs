//! What is kept in memory of every object.

use std::sync::Arc;

use serde_json::Value;
use skerry_objects::finalizers::FOREGROUND;
use skerry_objects::{Catalog, Kind};
use skerry_protocol::Digest;

use crate::json::{Json, Labels, containers, template_of};
use crate::pins::Pins;
use crate::store::Key;

/// Keeps a pod until its Job has counted it.
pub(crate) const JOB_TRACKING: &str = "batch.kubernetes.io/job-tracking";

pub(crate) type Uid = Arc<str>;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Meta {
    pub uid: Uid,
    pub labels: Labels,
    pub owners: Vec<Owner>,
    pub deleting: bool,
    /// It is being deleted, and stays until the dependents that block it are gone.
    pub waits_for_dependents: bool,
    /// A Job has yet to count it.
    pub tracked: bool,
    /// The images that must stay in the image store for its sake.
    pub images: Vec<Digest>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Owner {
    /// `None` for a kind that is not built in, or that cannot own from outside a namespace.
    pub key: Option<Key>,
    /// The group, kind and name of an owner that may be a custom object.
    foreign: Option<Box<[String; 3]>>,
    /// A deletion of the owner in the foreground waits for this dependent.
    pub blocks: bool,
    pub uid: Uid,
    pub controller: bool,
}

impl Owner {
    fn of(dependent: &Key, reference: &Value) -> Self {
        let (kind, name) = (Kind::of(reference).ok(), reference["name"].text());
        let group = reference["apiVersion"].text().split_once('/').map(|(group, _)| group);
        Self {
            key: kind.and_then(|kind| owner_key(dependent, kind, name)),
            foreign: group
                .filter(|_| kind.is_none())
                .map(|group| Box::new([group, reference["kind"].text(), name].map(str::to_owned))),
            blocks: reference["blockOwnerDeletion"].is_true(),
            uid: reference["uid"].text().into(),
            controller: reference["controller"].is_true(),
        }
    }

    /// Like `key`, but it finds custom owners too.
    pub(crate) fn locate(&self, dependent: &Key, catalog: &Catalog) -> Option<Key> {
        self.key.clone().or_else(|| {
            let [group, kind, name] = self.foreign.as_deref()?;
            owner_key(dependent, catalog.custom_kind(group, kind)?, name)
        })
    }
}

fn owner_key(dependent: &Key, kind: Kind, name: &str) -> Option<Key> {
    (dependent.kind.namespaced() || !kind.namespaced()).then(|| dependent.sibling(kind, name))
}

impl Meta {
    pub(super) fn of(key: &Key, object: &Value) -> Self {
        let metadata = &object["metadata"];
        let owner = |reference| Owner::of(key, reference);
        let deleting = !metadata["deletionTimestamp"].is_null();
        let has = |finalizer| metadata["finalizers"].items().iter().any(|name| name == finalizer);
        Self {
            uid: metadata["uid"].text().into(),
            labels: metadata["labels"].string_map(),
            owners: metadata["ownerReferences"].items().iter().map(owner).collect(),
            deleting,
            waits_for_dependents: deleting && has(FOREGROUND),
            tracked: has(JOB_TRACKING),
            images: images(key.kind, object),
        }
    }

    pub(crate) fn controller(&self) -> Option<&Owner> {
        self.owners.iter().find(|owner| owner.controller)
    }
}

fn images(kind: Kind, object: &Value) -> Vec<Digest> {
    let spec = match kind {
        Kind::Image => return object["spec"]["digest"].text().parse().into_iter().collect(),
        Kind::Pod => &object["spec"],
        _ => &template_of(kind, object)["spec"],
    };
    let named = containers(spec)
        .filter_map(|container| container["image"].text().split_once('@')?.1.parse().ok());
    let mut images: Vec<Digest> = named.chain(Pins::of(object).digests()).collect();
    images.sort_unstable();
    images.dedup();
    images
}
