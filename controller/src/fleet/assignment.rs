//! What a node should have, derived from the view.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::sync::Arc;

use bytes::Bytes;
use skerry_objects::{Kind, Status};
use skerry_protocol::assignment::{AssignedPod, Assignment};
use skerry_protocol::pod::{PodSpec, Source};
use skerry_protocol::{Digest, NodeName, capability, encode};

use super::charter;
use crate::state::State;
use crate::store::{Key, Store};
use crate::view::{Detail, Gate, Stage, Template, lower, source_key};
use crate::volumes;

/// All that an assignment names by digest, and so all that its node may fetch.
#[derive(Debug, Default)]
pub(super) struct Contents {
    documents: BTreeMap<Digest, Origin>,
    pub images: BTreeSet<Digest>,
}

#[derive(Debug)]
enum Origin {
    Template(Arc<Template>),
    /// Made again from the object when it is fetched, so that no Secret lingers in memory.
    Data(Source, Key),
    Small(Bytes),
}

impl Contents {
    fn add(&mut self, document: Vec<u8>) -> Digest {
        let digest = Digest::of(&document);
        self.documents.insert(digest, Origin::Small(document.into()));
        digest
    }

    pub(super) fn names(&self, digest: &Digest) -> bool {
        self.documents.contains_key(digest)
    }

    /// `None` also when the object has changed since, and a newer assignment is on its way.
    pub(super) fn document(&self, store: &Store, digest: &Digest) -> Result<Option<Bytes>, Status> {
        Ok(match self.documents.get(digest) {
            None => None,
            Some(Origin::Template(template)) => Some(template.document.clone()),
            Some(Origin::Small(document)) => Some(document.clone()),
            Some(Origin::Data(source, key)) => store
                .get(key)?
                .map(|holder| lower::data(source, &holder))
                .filter(|bytes| Digest::of(bytes) == *digest),
        })
    }
}

pub(super) fn assignment(state: &State, node: &NodeName) -> (Assignment, Contents) {
    let (view, version) = (&state.view, state.store.version());
    let mut assignment = Assignment::empty(node.clone(), version);
    let mut contents = Contents::default();
    // An agent without volumes could not read an assignment that speaks of one.
    let has_volumes = view.node(node).is_some_and(|node| node.can(capability::VOLUMES));
    for (key, pod) in view.pods_of_node(node) {
        // A device keeps a deleted pod running for a successor that it knows of. While that has no
        // image yet it cannot be told of it, so the old pod stays listed.
        if let Some(deletion) = pod.deletion.filter(|_| {
            view.successor(pod).is_none_or(|new| new.template.is_some() || new.gate != Gate::Open)
        }) {
            assignment
                .grace_overrides
                .extend(deletion.grace_override.map(|seconds| (pod.uid, seconds)));
            continue;
        }
        let (Some(template), Some(placement)) = (&pod.template, &pod.placement) else { continue };
        let mut sources = Vec::new();
        for source in &template.sources {
            if let Source::Claim(name) = source {
                let claim = key.sibling(Kind::PersistentVolumeClaim, name);
                let backing = volumes::backing(view, &claim, node).filter(|_| has_volumes);
                let digest = backing.map(|backing| contents.add(encode(&backing.to_data())));
                sources.extend(digest.map(|digest| (source.clone(), digest)));
                continue;
            }
            let (holder, digest) = match source_key(key, source) {
                Some(holder) => match view.objects.get(&holder).map(|entry| &entry.detail) {
                    Some(Detail::Data(digest)) => (holder, *digest),
                    _ => continue,
                },
                None => match pod.own_sources.iter().find(|(own, _)| own == source) {
                    Some((_, digest)) => (key.clone(), *digest),
                    None => continue,
                },
            };
            contents.documents.insert(digest, Origin::Data(source.clone(), holder));
            sources.push((source.clone(), digest));
        }
        contents.documents.insert(template.digest, Origin::Template(template.clone()));
        contents.images.extend(&template.images);
        assignment.pods.push(AssignedPod {
            uid: pod.uid,
            namespace: key.namespace.to_string(),
            name: key.name.to_string(),
            ip: placement.ip,
            spec: template.digest,
            sources,
            // Behind a gate, it is the controller that stops the old pod.
            replaces: placement.replaces.filter(|_| pod.gate == Gate::Open),
            gated: pod.gate != Gate::Open,
            finished: pod.stage == Stage::Finished,
        });
    }
    for order in volumes::erasures(view, node, version.epoch).iter().filter(|_| has_volumes) {
        assignment.pods.push(AssignedPod {
            uid: order.uid,
            namespace: String::new(),
            name: order.volume.name.to_string(),
            ip: Ipv4Addr::UNSPECIFIED,
            spec: contents.add(encode(&PodSpec::erasing(order.handle))),
            sources: Vec::new(),
            replaces: None,
            gated: false,
            finished: false,
        });
    }
    assignment.charter = charter::of(view, node, state.now.wall);
    (assignment, contents)
}
