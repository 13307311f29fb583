//! Which nodes of a site another is to ask for an image, so that one of them uses the uplink for all.

use std::collections::BTreeMap;

use skerry_protocol::{Digest, NodeName, capability};

use crate::view::{Gate, Plight, PodView, SiteId, Stage, View};

/// Of those that have the image, and again of those that are getting it.
const NAMED: usize = 3;

/// For each site and image, the nodes that have sought it, the first first.
#[derive(Default)]
pub(super) struct Seekers(BTreeMap<(SiteId, Digest), Vec<NodeName>>);

fn is_assigned(view: &View, node: &NodeName, image: Digest) -> bool {
    view.usage.get(node).is_some_and(|usage| usage.images.contains_key(&image))
}

fn holds(view: &View, node: &NodeName, image: Digest) -> bool {
    let shows = |pod: &PodView| {
        let is_staged = pod.gate == Gate::Staged || pod.plight == Some(Plight::Held);
        (pod.stage > Stage::Pending || is_staged)
            && pod.template.as_ref().is_some_and(|it| it.images.contains(&image))
    };
    view.pods_of_node(node).any(|(_, pod)| shows(pod))
}

impl Seekers {
    pub(super) fn lenders(
        &mut self,
        view: &View,
        asker: &NodeName,
        image: Digest,
    ) -> Vec<NodeName> {
        let site = view.site_of(asker);
        let seekers = self.0.entry((site.clone(), image)).or_default();
        seekers.retain(|node| is_assigned(view, node, image));
        if !seekers.contains(asker) {
            seekers.push(asker.clone());
        }
        let can_lend =
            |name: &&NodeName| view.node(name).is_some_and(|it| it.can(capability::CHARTER));
        let is_ready = |name: &NodeName| view.node(name).is_some_and(|it| it.ready);
        let earlier = Vec::from_iter(seekers.iter().take_while(|node| *node != asker));
        // A pod whose image is changed in place runs all the while, so a later seeker may seem to have it.
        let is_holder = |name: &&NodeName| {
            (earlier.contains(name) || !seekers.contains(name))
                && is_assigned(view, name, image)
                && holds(view, name, image)
        };
        let mut holders =
            Vec::from_iter(view.sites.members(&site).filter(can_lend).filter(is_holder));
        // Each asker has an order of its own, which spreads the load.
        holders.sort_by_cached_key(|name| {
            (!is_ready(name), Digest::of(format!("{asker} {name}").as_bytes()))
        });
        holders.truncate(NAMED);
        let fetching =
            earlier.iter().copied().filter(|name| is_ready(name) && !holders.contains(name));
        holders.iter().copied().chain(fetching.take(NAMED)).cloned().collect()
    }

    pub(super) fn sweep(&mut self, view: &View) {
        self.0.retain(|(_, image), seekers| {
            seekers.iter().any(|node| is_assigned(view, node, *image) && !holds(view, node, *image))
        });
    }
}
