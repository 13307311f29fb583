//! Small typed projections of the stored objects, and the indexes that spare reconcilers a scan.
//! Objects themselves stay bytes in the store.

mod index;
mod ingress;
pub(crate) mod lower;
mod meta;
mod network;
mod node;
mod pod;
mod policy;
mod pulses;
mod service;
mod sites;
mod sketch;

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::ops::Bound;
use std::sync::{Arc, Weak};
use std::time::Duration;

use serde_json::Value;
use skerry_objects::Kind;
use skerry_objects::annotations::{PER_SITE, ROLL_CONFIG};
use skerry_protocol::pod::Source;
use skerry_protocol::{Digest, NodeName};

pub(crate) use index::Index;
pub(crate) use ingress::{BackendView, IngressView};
use meta::Owner;
pub(crate) use meta::{JOB_TRACKING, Meta, Uid};
pub(crate) use node::{
    APPROVED, BY_BUNDLE, CAPABILITIES, CERTIFICATE, CONTAINERS, IN_WINDOW, INGRESS_ADDRESS,
    KEEP_ALIVE, NodeView, OWNED_ANNOTATIONS, PEER_PORT, UPDATES_HELD, Usage, tally,
};
pub(crate) use pod::{
    DISRUPTION_TARGET, Demands, Gate, Plight, PodView, Stage, Template, WRITTEN_OFF,
};
pub(crate) use policy::{PolicyView, Rule};
pub(crate) use pulses::{Pulse, Pulses};
pub(crate) use service::{
    FROM_PODS, MANAGED_BY, SERVICE_NAME, ServiceView, SliceView, Target, WrittenEndpoint,
};
pub(crate) use sites::SiteId;
use sites::Sites;
pub(crate) use sketch::Sketch;

use crate::json::{Json, Labels};
use crate::store::Key;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Entry {
    pub meta: Meta,
    pub detail: Detail,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Detail {
    Pod(Box<PodView>),
    Node(NodeName, Box<NodeView>),
    Service(Box<ServiceView>),
    Slice(Box<SliceView>),
    Ingress(Box<IngressView>),
    Policy(Box<PolicyView>),
    /// A ConfigMap or a Secret, by the digest of its document.
    Data(Digest),
    Event {
        revision: u64,
    },
    Other,
}

impl Entry {
    pub(crate) fn pod(&self) -> Option<&PodView> {
        if let Detail::Pod(pod) = &self.detail { Some(pod) } else { None }
    }

    pub(crate) fn node(&self) -> Option<(&NodeName, &NodeView)> {
        if let Detail::Node(name, node) = &self.detail { Some((name, node)) } else { None }
    }
}

#[derive(Default)]
pub(crate) struct View {
    pub objects: BTreeMap<Key, Entry>,
    /// By their owner's uid.
    pub dependents: Index<Uid>,
    /// Pods, ReplicaSets and ControllerRevisions that a controller could adopt.
    pub uncontrolled: BTreeSet<Key>,
    /// The Deployments that run in each site.
    pub per_site: BTreeSet<Key>,
    /// The workloads for which a change to a ConfigMap or Secret is a new version.
    pub roll_config: BTreeSet<Key>,
    /// Nodes that are away, and for which a bundle is being made just now. Pods can be placed on them.
    pub visited: BTreeSet<NodeName>,
    /// Only once their pods have been updated, or a new version would go beside the old.
    pub takes_arrivals: bool,
    pub pulses: Pulses,
    /// How many nodes have ever said hello.
    pub heard: usize,
    pub pods_on: Index<NodeName>,
    pub usage: BTreeMap<NodeName, Usage>,
    pub unplaced: BTreeSet<Key>,
    pub unpinned: BTreeSet<Key>,
    /// Deleted pods that may run until their leases end.
    pub leaving_on_lease: BTreeSet<Key>,
    /// Pods, by the ConfigMaps and Secrets that they read.
    pub readers: Index<Key>,
    pub image_users: Index<Digest>,
    /// Nodes, by their blocks of pod addresses.
    pub blocks: BTreeMap<Ipv4Addr, NodeName>,
    pub sites: Sites,
    /// Pods, by the Services that select them.
    pub members: Index<Key>,
    /// EndpointSlices, by their Service.
    pub slices: Index<Key>,
    /// Oldest first.
    pub events: BTreeMap<u64, Key>,
    pub access: crate::access::Index,
    pub policies: crate::admission::Policies,
    pub scheduling: crate::scheduler::Index,
    pub disruption: crate::disruption::Index,
    pub volumes: crate::volumes::Index,
    pub tenancy: crate::tenancy::Index,
    templates: BTreeMap<Digest, Weak<Template>>,
}

impl View {
    /// Takes in a write and returns the entry that it replaces.
    pub(crate) fn update(
        &mut self,
        key: &Key,
        object: Option<&Value>,
        uptime: Option<Duration>,
    ) -> Option<Entry> {
        let ready_since = match self.pod(key).map(|pod| pod.stage) {
            Some(Stage::Ready { since }) => since,
            // It ran all along, so it is the older copy beside any replacement.
            Some(Stage::Unknown) => None,
            _ => uptime,
        };
        let sketch = object.map(|object| Sketch::of(key, object, ready_since));
        self.enter(key, object, sketch)
    }

    /// The object may be null if its sketch [suffices](Sketch::suffices).
    pub(crate) fn enter(
        &mut self,
        key: &Key,
        object: Option<&Value>,
        sketch: Option<Sketch>,
    ) -> Option<Entry> {
        self.access.update(key, object);
        self.policies.update(key, object);
        if key.kind == Kind::Deployment {
            let is_per_site = object.is_some_and(|it| it.annotation(PER_SITE) == Some("true"));
            set(&mut self.per_site, key, is_per_site);
        }
        if matches!(key.kind, Kind::Deployment | Kind::DaemonSet | Kind::StatefulSet) {
            let rolls = object.is_some_and(|it| it.annotation(ROLL_CONFIG) == Some("true"));
            set(&mut self.roll_config, key, rolls);
        }
        let (mut entry, charge) = sketch.map(|it| (it.entry, it.charge)).unzip();
        if let Some(Entry { detail: Detail::Pod(pod), .. }) = &mut entry {
            pod.template = pod.template.take().map(|template| self.share(template));
            pod.demands = self.scheduling.share(pod.demands.clone());
        }
        let before = self.objects.remove(key);
        if let Some(before) = &before {
            self.index(key, before, false);
        }
        if let Some(entry) = entry {
            self.index(key, &entry, true);
            self.objects.insert(key.clone(), entry);
        }
        let (old, new) = (before.as_ref(), self.objects.get(key));
        self.scheduling.update(key, old, new);
        self.disruption.update(key, object, &self.objects);
        self.volumes.update(key, object, old, new);
        self.tenancy.update(key, charge.flatten(), old.is_some(), new.is_some());
        before
    }

    pub(crate) fn pod(&self, key: &Key) -> Option<&PodView> {
        self.objects.get(key)?.pod()
    }

    pub(crate) fn node(&self, name: &NodeName) -> Option<&NodeView> {
        Some(self.objects.get(&Key::cluster(Kind::Node, name.as_str()))?.node()?.1)
    }

    /// The owner exists, as far as can be told: one of a kind that Skerry lacks may well.
    pub(crate) fn has(&self, owner: &Owner) -> bool {
        owner
            .key
            .as_ref()
            .is_none_or(|key| self.objects.get(key).is_some_and(|it| it.meta.uid == owner.uid))
    }

    /// The pod is on a node that is not ready, or is gone.
    pub(crate) fn is_cut_off(&self, pod: &PodView) -> bool {
        pod.node().is_some_and(|name| self.node(name).is_none_or(|node| !node.ready))
    }

    /// A pod that has been placed on the same node to take this one's place.
    pub(crate) fn successor(&self, pod: &PodView) -> Option<&PodView> {
        let mut others = self
            .pods_of_node(pod.node()?)
            .map(|(_, other)| other)
            .filter(|other| other.is_active());
        others.find(|other| other.placement.as_ref().is_some_and(|it| it.replaces == Some(pod.uid)))
    }

    /// Without its standbys.
    pub(crate) fn pods_of_set(&self, uid: &Uid) -> impl Iterator<Item = &PodView> + use<'_> {
        self.dependents.get(uid).filter_map(|key| self.pod(key)).filter(|pod| pod.standby.is_none())
    }

    pub(crate) fn standbys_of_set(
        &self,
        uid: &Uid,
    ) -> impl Iterator<Item = (&Key, &PodView)> + use<'_> {
        let pods = self.dependents.get(uid).filter_map(|key| Some((key, self.pod(key)?)));
        pods.filter(|(_, pod)| pod.standby.is_some())
    }

    /// The pod is on a node that is within reach, and that puts updates off now.
    pub(crate) fn is_deferred(&self, pod: &PodView) -> bool {
        pod.node().and_then(|name| self.node(name)).is_some_and(|node| node.ready && node.defers())
    }

    pub(crate) fn controller_of(&self, key: &Key, kind: Kind) -> Option<&Key> {
        self.objects.get(key)?.meta.controller()?.key.as_ref().filter(|owner| owner.kind == kind)
    }

    pub(crate) fn nodes(&self) -> impl Iterator<Item = (&NodeName, &NodeView)> {
        self.all(Kind::Node).filter_map(|(_, entry)| entry.node())
    }

    pub(crate) fn nodes_after(
        &self,
        name: Option<&NodeName>,
    ) -> impl Iterator<Item = (&NodeName, &NodeView)> + use<'_> {
        let start = Bound::Excluded(Key::cluster(Kind::Node, name.map_or("", NodeName::as_str)));
        let later = self.objects.range((start, Bound::Unbounded));
        later.take_while(|(key, _)| key.kind == Kind::Node).filter_map(|(_, entry)| entry.node())
    }

    /// The objects of a kind, in every namespace.
    pub(crate) fn all(&self, kind: Kind) -> impl Iterator<Item = (&Key, &Entry)> {
        self.objects.range(Key::cluster(kind, "")..).take_while(move |(key, _)| key.kind == kind)
    }

    /// Nothing new may be made in it.
    pub(crate) fn is_closing(&self, namespace: &str) -> bool {
        self.objects
            .get(&Key::cluster(Kind::Namespace, namespace))
            .is_none_or(|it| it.meta.deleting)
    }

    pub(crate) fn pods_of_node(
        &self,
        node: &NodeName,
    ) -> impl Iterator<Item = (&Key, &PodView)> + use<'_> {
        self.pods_on.get(node).filter_map(|key| Some((key, self.pod(key)?)))
    }

    pub(crate) fn keys_in(
        &self,
        kind: Kind,
        namespace: &str,
    ) -> impl Iterator<Item = &Key> + use<'_> {
        self.objects.range(Key::span(kind, namespace)).map(|(key, _)| key)
    }

    fn share(&mut self, template: Arc<Template>) -> Arc<Template> {
        if let Some(shared) = self.templates.get(&template.digest).and_then(Weak::upgrade) {
            return shared;
        }
        // Sweeping only at powers of two keeps the cost of a new template constant.
        if self.templates.len().is_power_of_two() {
            self.templates.retain(|_, template| template.strong_count() > 0);
        }
        self.templates.insert(template.digest, Arc::downgrade(&template));
        template
    }

    fn index(&mut self, key: &Key, entry: &Entry, present: bool) {
        for owner in &entry.meta.owners {
            self.dependents.set(owner.uid.clone(), key, present);
        }
        for image in &entry.meta.images {
            self.image_users.set(*image, key, present);
        }
        if matches!(key.kind, Kind::Pod | Kind::ReplicaSet | Kind::ControllerRevision)
            && entry.meta.controller().is_none()
        {
            set(&mut self.uncontrolled, key, present);
        }
        self.index_network(key, entry, present);
        match &entry.detail {
            Detail::Pod(pod) => self.index_pod(key, pod, present),
            Detail::Node(_, node) if node.was_heard && present => self.heard += 1,
            Detail::Node(_, node) if node.was_heard => self.heard -= 1,
            Detail::Event { revision } if present => {
                drop(self.events.insert(*revision, key.clone()))
            }
            Detail::Event { revision } => drop(self.events.remove(revision)),
            _ => {}
        }
    }

    fn index_pod(&mut self, key: &Key, pod: &PodView, present: bool) {
        match pod.node() {
            Some(node) => {
                self.pods_on.set(node.clone(), key, present);
                let usage = self.usage.entry(node.clone()).or_default();
                usage.set(pod, present);
                if usage.addresses.is_empty() {
                    self.usage.remove(node);
                }
            }
            None if pod.is_active() => set(&mut self.unplaced, key, present),
            None => {}
        }
        if pod.is_leaving_on_lease() {
            set(&mut self.leaving_on_lease, key, present);
        }
        if pod.unpinned && pod.is_active() {
            set(&mut self.unpinned, key, present);
        }
        for source in pod.template.iter().flat_map(|template| &template.sources) {
            if let Some(read) = source_key(key, source) {
                self.readers.set(read, key, present);
            }
        }
    }
}

/// The ConfigMap or Secret that a pod's source names.
pub(crate) fn source_key(pod: &Key, source: &Source) -> Option<Key> {
    match source {
        Source::ConfigMap(name) => Some(pod.sibling(Kind::ConfigMap, name)),
        Source::Secret(name) => Some(pod.sibling(Kind::Secret, name)),
        Source::Labels | Source::Annotations | Source::Claim(_) => None,
    }
}

pub(crate) fn has_all(labels: &Labels, wanted: &Labels) -> bool {
    wanted.iter().all(|(name, value)| labels.get(name) == Some(value))
}

fn set<T: Ord + Clone>(set: &mut BTreeSet<T>, item: &T, present: bool) {
    if present {
        set.insert(item.clone());
    } else {
        set.remove(item);
    }
}
