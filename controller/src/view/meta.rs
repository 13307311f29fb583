//! What is kept in memory of every object.

use std::sync::Arc;

use serde_json::Value;
use skerry_objects::Kind;
use skerry_protocol::Digest;

use crate::json::{Json, Labels, containers};
use crate::pins::Pins;
use crate::store::Key;

pub(crate) type Uid = Arc<str>;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Meta {
    pub uid: Uid,
    pub labels: Labels,
    pub owners: Vec<Owner>,
    pub deleting: bool,
    /// The images that must stay in the image store for its sake.
    pub images: Vec<Digest>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Owner {
    /// `None` for a kind that Skerry does not have, or that cannot own from outside a namespace.
    pub key: Option<Key>,
    pub uid: Uid,
    pub controller: bool,
}

impl Meta {
    pub(super) fn of(key: &Key, object: &Value) -> Self {
        let metadata = &object["metadata"];
        let owner = |reference: &Value| Owner {
            key: Kind::of(reference)
                .ok()
                .filter(|kind| key.kind.namespaced() || !kind.namespaced())
                .map(|kind| key.sibling(kind, reference["name"].text())),
            uid: reference["uid"].text().into(),
            controller: reference["controller"].is_true(),
        };
        Self {
            uid: metadata["uid"].text().into(),
            labels: metadata["labels"].string_map(),
            owners: metadata["ownerReferences"].items().iter().map(owner).collect(),
            deleting: !metadata["deletionTimestamp"].is_null(),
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
        _ => &object["spec"]["template"]["spec"],
    };
    let named = containers(spec)
        .filter_map(|container| container["image"].text().split_once('@')?.1.parse().ok());
    let mut images: Vec<Digest> = named.chain(Pins::of(object).digests()).collect();
    images.sort_unstable();
    images.dedup();
    images
}
