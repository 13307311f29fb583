//! The few pods elsewhere that a site is told of, for a Service that has none ready there.
//!
//! A Service's ready pods stand on a ring, and each site takes those that follow its own point on
//! it. So the load is spread, and a pod that comes or goes changes the picks of few sites.

use std::collections::BTreeMap;

use skerry_protocol::{Digest, PodUid};

use super::Placed;
use crate::store::Key;
use crate::view::{SiteId, View};

/// Enough to ride out a rollout, or the loss of a node, until the next document.
const PICKS: usize = 3;

type Ring = BTreeMap<PodUid, Key>;

#[derive(Default)]
pub(super) struct Lender(BTreeMap<Key, Ring>);

impl Lender {
    /// Returns the sites whose picks have changed.
    pub(super) fn update(&mut self, view: &View, key: &Key) -> Vec<SiteId> {
        let service = view.service(key).filter(|service| !service.wire.site_only);
        let can_serve = |it: &Placed| {
            service.is_some_and(|service| it.is_ready(service))
                && view.node(it.node).is_some_and(|node| node.ready && !node.no_relay)
        };
        let pods = Placed::behind(view, key).filter(can_serve);
        let new: Ring = pods.map(|it| (it.pod.uid, it.key.clone())).collect();
        let old = self.0.remove(key).unwrap_or_default();
        let mut changed = Vec::new();
        if new != old {
            let differs = |site: &SiteId| !picks(&old, site).eq(picks(&new, site));
            changed.extend(view.sites.all().filter(differs));
        }
        if !new.is_empty() {
            self.0.insert(key.clone(), new);
        }
        changed
    }

    pub(super) fn picks<'a>(&'a self, service: &Key, site: &SiteId) -> Vec<&'a Key> {
        let picks = self.0.get(service).into_iter().flat_map(|ring| picks(ring, site));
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
