//! Which of the network's work a change to an object calls for.

use skerry_objects::Kind;
use skerry_protocol::{NodeName, capability};

use crate::store::Key;
use crate::view::{Detail, Entry, NodeView, SiteId, View};
use crate::work::{Queue, Work};

/// The view already holds the change. `before` is what it replaced.
pub(crate) fn after_change(view: &View, key: &Key, before: Option<&Entry>, queue: &mut Queue) {
    let after = view.objects.get(key);
    let both = || before.into_iter().chain(after);
    // The view does not hold all that is in these, so any write counts.
    match key.kind {
        Kind::Service | Kind::Endpoints => {
            queue.wake(Work::Service(key.sibling(Kind::Service, &key.name)))
        }
        Kind::EndpointSlice => {
            queue.wake_all(both().filter_map(|it| it.served(key)).map(Work::Service))
        }
        _ => {}
    }
    if before == after {
        return;
    }
    let has_policies = || view.all(Kind::NetworkPolicy).next().is_some();
    match key.kind {
        Kind::Pod => {
            for entry in both() {
                let Some(node) = entry.pod().and_then(|pod| pod.node()) else { continue };
                let mut services = view.services_of(&key.namespace, &entry.meta.labels).peekable();
                if services.peek().is_some() || has_policies() {
                    queue.wake(Work::Site(view.site_of(node)));
                }
                queue.wake_all(services.cloned().map(Work::Service));
            }
        }
        Kind::Node => {
            if let Some((name, _)) = both().find_map(Entry::node) {
                let [old, new] = [before, after].map(|entry| Some(entry?.node()?.1));
                node(view, name, old, new, queue);
            }
        }
        Kind::Service => {
            queue.wake(Work::AllSites);
            queue.wake_all(view.keys_in(Kind::Ingress, &key.namespace).cloned().map(Work::Ingress));
        }
        Kind::EndpointSlice if both().any(|it| matches!(it.detail, Detail::Slice(_))) => {
            queue.wake(Work::AllSites)
        }
        Kind::NetworkPolicy => queue.wake(Work::AllSites),
        Kind::Namespace if has_policies() => queue.wake(Work::AllSites),
        Kind::Ingress => ingress(view, key, queue),
        Kind::Secret => {
            for (user, it) in view.ingresses().filter(|(user, _)| user.namespace == key.namespace) {
                if it.tls.iter().any(|(_, secret)| **secret == *key.name) {
                    ingress(view, user, queue);
                }
            }
        }
        _ => {}
    }
}

fn ingress(view: &View, key: &Key, queue: &mut Queue) {
    queue.wake(Work::Ingress(key.clone()));
    let nodes = view.nodes().filter(|(_, node)| node.can(capability::INGRESS));
    queue.wake_all(nodes.map(|(name, _)| Work::Plan(name.clone())));
}

fn node(
    view: &View,
    name: &NodeName,
    old: Option<&NodeView>,
    new: Option<&NodeView>,
    queue: &mut Queue,
) {
    let is_member = |node: &&NodeView| node.can(capability::PODS);
    let [was, is] = [old, new].map(|node| {
        node.map(|it| {
            (it.zone(), it.block, it.peer_address(), it.certificate, it.no_relay, &it.capabilities)
        })
    });
    if was != is {
        queue.wake(Work::Plan(name.clone()));
        for zone in old.into_iter().chain(new).filter(is_member).map(NodeView::zone) {
            queue.wake(Work::Site(SiteId::Zone(zone.into())));
            queue.wake_all(view.sites.first_outside(zone).cloned().map(Work::Plan));
        }
    }
    if was != is || old.map(|it| it.ready) != new.map(|it| it.ready) {
        for (pod, entry) in view.pods_on.get(name).filter_map(|pod| view.objects.get_key_value(pod))
        {
            for service in view.services_of(&pod.namespace, &entry.meta.labels) {
                queue.wake_all([Work::Service(service.clone()), Work::Site(view.site_of(name))]);
            }
        }
    }
    if old.and_then(NodeView::host_ip) != new.and_then(NodeView::host_ip) {
        let balanced = view.services().filter(|(_, service)| service.balanced);
        queue.wake_all(balanced.map(|(key, _)| Work::Service(key.clone())));
    }
    if old.and_then(|it| it.ingress_address) != new.and_then(|it| it.ingress_address) {
        queue.wake_all(view.ingresses().map(|(key, _)| Work::Ingress(key.clone())));
    }
}
