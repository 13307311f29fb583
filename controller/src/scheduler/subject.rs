//! What the filters and scores look at: the pod that is being placed, and one node.

use std::sync::LazyLock;

use skerry_objects::Kind;
use skerry_protocol::NodeName;

use super::neighbours::Neighbours;
use super::rules::Rules;
use super::spread::Skew;
use crate::json::Labels;
use crate::store::Key;
use crate::view::{Entry, NodeView, PodView, Usage, View};

/// Why a pod's claims rule a node out.
pub(super) type Volumes<'a> = &'a dyn Fn(&NodeName, &NodeView) -> Option<&'static str>;

/// As in Kubernetes, a pod gets the best of the first so many nodes that will do.
pub(super) const SAMPLE: usize = 100;

pub(super) static IDLE: LazyLock<Usage> = LazyLock::new(Usage::default);

/// A pod, with what selectors ask about it.
#[derive(Debug, Clone, Copy)]
pub(super) struct Resident<'a> {
    pub key: &'a Key,
    pub labels: &'a Labels,
    pub pod: &'a PodView,
}

impl<'a> Resident<'a> {
    fn of((key, entry): (&'a Key, &'a Entry)) -> Option<Self> {
        Some(Self { key, labels: &entry.meta.labels, pod: entry.pod()? })
    }

    pub(super) fn find(view: &'a View, key: &Key) -> Option<Self> {
        Self::of(view.objects.get_key_value(key)?)
    }

    /// Those that hold room on a node.
    pub(super) fn on(view: &'a View, node: &NodeName) -> impl Iterator<Item = Self> + use<'a> {
        let all = view.pods_on.get(node).filter_map(|key| Self::find(view, key));
        all.filter(|it| it.pod.holds_room())
    }

    /// Those that hold room anywhere.
    pub(super) fn within(view: &'a View, namespace: &str) -> impl Iterator<Item = Self> + use<'a> {
        let all = view.objects.range(Key::span(Kind::Pod, namespace)).filter_map(Self::of);
        all.filter(|it| it.pod.holds_room())
    }

    pub(super) fn rules(self) -> &'a Rules {
        &self.pod.demands.rules
    }

    pub(super) fn priority(self) -> i32 {
        self.pod.demands.priority
    }

    pub(super) fn wants(self, name: &NodeName, node: &NodeView) -> bool {
        self.pod.named.as_ref().is_none_or(|named| named.node == *name)
            && self.rules().wants(name, node)
    }

    /// It has a `nodeName`.
    pub(super) fn insists(self) -> bool {
        self.pod.named.as_ref().is_some_and(|named| named.insists)
    }
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Candidate<'a> {
    pub name: &'a NodeName,
    pub node: &'a NodeView,
    pub usage: &'a Usage,
    /// A node that has just returned is ready once it has said which of its pods still run.
    pub ready: bool,
    /// An outdated pod of the same workload is about to stop here.
    pub vacating: bool,
}

impl<'a> Candidate<'a> {
    pub(super) fn new(view: &'a View, name: &'a NodeName, node: &'a NodeView) -> Self {
        let usage = view.usage.get(name).unwrap_or(&IDLE);
        let is_visited = view.takes_arrivals && view.visited.contains(name);
        let ready = (node.ready && usage.written_off == 0) || is_visited;
        Self { name, node, usage, ready, vacating: false }
    }

    pub(super) fn find(view: &'a View, name: &'a NodeName) -> Option<Self> {
        Some(Self::new(view, name, view.node(name)?))
    }
}

/// The pod that is being placed, and what has been counted of the others for its sake.
pub(super) struct Subject<'a> {
    pub view: &'a View,
    pub own: Resident<'a>,
    pub volumes: Volumes<'a>,
    pub neighbours: Neighbours<'a>,
    pub skews: Vec<Skew<'a>>,
}

impl<'a> Subject<'a> {
    /// It reads other pods only if this one has rules about them.
    pub(super) fn new(view: &'a View, own: Resident<'a>, volumes: Volumes<'a>) -> Self {
        let skews = own.rules().spread.iter().map(|rule| Skew::new(view, own, rule)).collect();
        let mut subject =
            Self { view, own, volumes, neighbours: Neighbours::new(view, own), skews };
        if own.pod.holds_room() {
            subject.count(own, false);
        }
        subject
    }

    /// Counts a placed pod out, or back in.
    pub(super) fn count(&mut self, other: Resident<'a>, present: bool) {
        self.neighbours.count(other, present);
        self.skews.iter_mut().for_each(|skew| skew.count(other, present));
    }

    /// It has wishes, which only a look at every node can meet.
    pub(super) fn is_choosy(&self) -> bool {
        self.own.rules().has_preferences()
            || !self.skews.is_empty()
            || self.neighbours.has_favourites()
    }

    /// Those that may do, if the pod is tied to a site.
    pub(super) fn candidates_at_home(&self) -> Option<Vec<Candidate<'a>>> {
        let (view, site) =
            (self.view, self.own.rules().site.as_deref().filter(|_| self.own.pod.named.is_none())?);
        let mut nodes =
            Vec::from_iter(view.sites.in_zone(site).filter_map(|name| Candidate::find(view, name)));
        nodes.sort_by_key(|it| it.name);
        Some(nodes)
    }

    /// Every node, unless the pod names one. In a large fleet they begin after the one that was chosen last.
    pub(super) fn candidates(&self) -> impl Iterator<Item = Candidate<'a>> + use<'a> {
        let (view, named) = (self.view, self.own.pod.named.as_deref());
        let one = named.and_then(|named| Candidate::find(view, &named.node));
        let last = view.scheduling.last_chosen.as_ref().filter(|_| view.blocks.len() > SAMPLE);
        let earlier = view.nodes().take_while(move |(name, _)| Some(*name) <= last);
        let all =
            named.is_none().then(|| view.nodes_after(last).chain(earlier)).into_iter().flatten();
        one.into_iter().chain(all.map(move |(name, node)| Candidate::new(view, name, node)))
    }
}
