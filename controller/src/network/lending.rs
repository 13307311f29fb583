//! The few pods elsewhere that a site is told of, for a Service that has none ready there.
//!
//! A Service's ready pods stand on a ring, and each site takes those that follow its own point on
//! it. So the load is spread, and a pod that comes or goes changes the picks of few sites.
//!
//! A pod with a name of its own under a headless Service has no stand-in, so every site is told of it.

use std::collections::BTreeMap;

use skerry_protocol::{Digest, PodUid};

use super::Placed;
use crate::store::Key;
use crate::view::{SiteId, View};

/// Enough to ride out a rollout, or the loss of a node, until the next document.
const PICKS: usize = 3;

/// Of one Service. More would make every site's document grow with the fleet.
const MAX_NAMED: usize = 32;

type Ring = BTreeMap<PodUid, Key>;

#[derive(Default)]
pub(super) struct Lender {
    rings: BTreeMap<Key, Ring>,
    named: BTreeMap<Key, Ring>,
}

impl Lender {
    /// Returns the sites whose picks have changed.
    pub(super) fn update(&mut self, view: &View, key: &Key) -> Vec<SiteId> {
        let service = view.service(key).filter(|service| !service.wire.site_only);
        let can_serve = |it: &Placed| {
            service.is_some_and(|service| it.is_ready(service))
                && it.pod.demands.rules.site.is_none()
                && view.node(it.node).is_some_and(|node| node.ready && !node.no_relay)
        };
        let pods = || Placed::behind(view, key).filter(can_serve);
        let entry = |it: Placed| (it.pod.uid, it.key.clone());
        let headless = service.filter(|service| service.wire.cluster_ip().is_none());
        let mut named: Vec<_> = pods()
            .filter(|it| headless.is_some_and(|service| it.hostname(service).is_some()))
            .collect();
        // This puts a StatefulSet's pods in the order of their ordinals.
        named.sort_by_key(|it| it.key.name.len());
        let named: Ring = named.into_iter().take(MAX_NAMED).map(entry).collect();
        let new: Ring = pods().map(entry).collect();
        let old = self.rings.remove(key).unwrap_or_default();
        let is_renamed = self.named.remove(key).unwrap_or_default() != named;
        let mut changed = Vec::new();
        if new != old || is_renamed {
            let differs = |site: &SiteId| is_renamed || !picks(&old, site).eq(picks(&new, site));
            changed.extend(view.sites.all().filter(differs));
        }
        for (rings, ring) in [(&mut self.rings, new), (&mut self.named, named)] {
            rings.extend((!ring.is_empty()).then(|| (key.clone(), ring)));
        }
        changed
    }

    pub(super) fn named(&self, service: &Key) -> impl Iterator<Item = &Key> + use<'_> {
        self.named.get(service).into_iter().flat_map(Ring::values)
    }

    pub(super) fn picks<'a>(&'a self, service: &Key, site: &SiteId) -> Vec<&'a Key> {
        let picks = self.rings.get(service).into_iter().flat_map(|ring| picks(ring, site));
        picks.map(|(_, pod)| pod).collect()
    }
}

fn picks<'a>(
    ring: &'a Ring,
    site: &SiteId,
) -> impl Iterator<Item = (&'a PodUid, &'a Key)> + use<'a> {
    let Digest(hash) = Digest::of(site.to_string().as_bytes());
    let point = PodUid(std::array::from_fn(|at| hash[at]));
    ring.range(point..).chain(ring.range(..point)).take(PICKS)
}
