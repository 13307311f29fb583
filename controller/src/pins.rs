//! The digests that a pod's images resolved to. They are kept on its ReplicaSet, Job or revision too,
//! so that all replicas run the same bytes however the tag moves.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use skerry_objects::annotations::IMAGE_DIGESTS;
use skerry_protocol::Digest;

use crate::json::Json;

/// By container: the `image:` as written, and what it meant.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Pins(BTreeMap<String, (String, Digest)>);

impl Pins {
    pub(crate) fn of(object: &Value) -> Self {
        let pins: Value = object
            .annotation(IMAGE_DIGESTS)
            .and_then(|text| serde_json::from_str(text).ok())
            .unwrap_or_default();
        let pins = pins.as_object().into_iter().flatten().filter_map(|(container, pin)| {
            Some((
                container.clone(),
                (pin["image"].text().to_owned(), pin["digest"].text().parse().ok()?),
            ))
        });
        Self(pins.collect())
    }

    pub(crate) fn write(&self, object: &mut Value) {
        let pins = self.0.iter().map(|(container, (image, digest))| {
            (container, json!({ "image": image, "digest": digest.to_string() }))
        });
        object.annotate(
            IMAGE_DIGESTS,
            (!self.0.is_empty()).then(|| Value::from_iter(pins).to_string()),
        );
    }

    /// The pin for the image that the container names now.
    pub(crate) fn current(&self, container: &Value) -> Option<Digest> {
        self.latest(container)
            .filter(|(image, _)| container["image"] == *image)
            .map(|(_, digest)| digest)
    }

    /// Also when the container has since been given an image that is not resolved yet: the old
    /// version runs until the new one can.
    pub(crate) fn latest(&self, container: &Value) -> Option<(&str, Digest)> {
        self.0.get(container["name"].text()).map(|(image, digest)| (image.as_str(), *digest))
    }

    pub(crate) fn pin(&mut self, container: &Value, digest: Digest) {
        self.0.insert(
            container["name"].text().to_owned(),
            (container["image"].text().to_owned(), digest),
        );
    }

    pub(crate) fn digests(&self) -> impl Iterator<Item = Digest> {
        self.0.values().map(|(_, digest)| *digest)
    }
}
