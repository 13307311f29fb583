//! What the controller tells a node: its whole assignment.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::charter::Charter;
use crate::keys::Signable;
use crate::pod::Source;
use crate::{Digest, Held, NodeName, PodUid, Version, encode};

/// Every pod that a node should run. A pod that is not listed is stopped.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assignment {
    pub node: NodeName,
    pub version: Version,
    pub pods: Vec<AssignedPod>,
    /// Grace periods in seconds, for pods that were deleted with another than their spec's.
    pub grace_overrides: Vec<(PodUid, u32)>,
    #[serde(with = "crate::codec::tail")]
    pub charter: Charter,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AssignedPod {
    pub uid: PodUid,
    pub namespace: String,
    pub name: String,
    pub ip: Ipv4Addr,
    /// An encoded [`crate::pod::PodSpec`], which replicas share. It changes with a container's image.
    pub spec: Digest,
    /// The encoded [`Data`] of each source that the spec names. One that does not exist is left out.
    pub sources: Vec<(Source, Digest)>,
    /// A pod on this node that runs until this one's images are ready, and stops before this one
    /// starts. It does so whether or not it is still listed. If it is listed it then stays stopped,
    /// and starts again once no listed pod replaces it.
    pub replaces: Option<PodUid>,
    /// The controller has seen it end for good. It is listed for its logs, and never starts again.
    pub finished: bool,
    /// Its images are fetched and compiled, and it does not start. Once they are ready it reports the
    /// cause [`crate::status::STAGED`].
    pub gated: bool,
}

/// The content of a ConfigMap or a Secret, or a pod's labels or annotations.
pub type Data = BTreeMap<String, Bytes>;

impl Assignment {
    pub fn empty(node: NodeName, version: Version) -> Self {
        let (pods, grace_overrides, charter) = Default::default();
        Self { node, version, pods, grace_overrides, charter }
    }

    pub fn held(&self) -> Held {
        let mut content = encode(&(&self.pods, &self.grace_overrides));
        if self.charter != Charter::default() {
            content.extend(encode(&self.charter));
        }
        Held { version: self.version, content: Digest::of(&content) }
    }

    /// The documents that it names, with repeats.
    pub fn documents(&self) -> impl Iterator<Item = Digest> + '_ {
        self.pods.iter().flat_map(AssignedPod::documents)
    }
}

impl AssignedPod {
    pub fn documents(&self) -> impl Iterator<Item = Digest> + '_ {
        std::iter::once(self.spec).chain(self.sources.iter().map(|(_, digest)| *digest))
    }
}

impl Signable for Assignment {
    const CONTEXT: &'static str = "skerry assignment";
}
