//! The view's indexes and look-ups for the pod network.

use skerry_objects::Kind;
use skerry_protocol::NodeName;

use super::{
    Detail, Entry, IngressView, PolicyView, SERVICE_NAME, ServiceView, SiteId, SliceView, View,
};
use crate::json::Labels;
use crate::store::Key;

impl Entry {
    fn service(&self) -> Option<&ServiceView> {
        if let Detail::Service(service) = &self.detail { Some(service) } else { None }
    }

    /// The Service that an EndpointSlice is for.
    pub(crate) fn served(&self, key: &Key) -> Option<Key> {
        let name =
            self.meta.labels.get(SERVICE_NAME).filter(|_| key.kind == Kind::EndpointSlice)?;
        Some(key.sibling(Kind::Service, name))
    }
}

impl View {
    pub(crate) fn service(&self, key: &Key) -> Option<&ServiceView> {
        self.objects.get(key)?.service()
    }

    pub(crate) fn services(&self) -> impl Iterator<Item = (&Key, &ServiceView)> {
        self.all(Kind::Service).filter_map(|(key, entry)| Some((key, entry.service()?)))
    }

    /// Those that select a pod with these labels.
    pub(crate) fn services_of<'a>(
        &'a self,
        namespace: &str,
        labels: &'a Labels,
    ) -> impl Iterator<Item = &'a Key> + use<'a> {
        let services = self.objects.range(Key::span(Kind::Service, namespace));
        services.filter_map(|(key, entry)| entry.service()?.selects(labels).then_some(key))
    }

    pub(crate) fn written_slices(
        &self,
        service: &Key,
    ) -> impl Iterator<Item = &SliceView> + use<'_> {
        self.slices.get(service).filter_map(|key| match &self.objects.get(key)?.detail {
            Detail::Slice(slice) => Some(&**slice),
            _ => None,
        })
    }

    /// Those that Skerry serves.
    pub(crate) fn ingresses(&self) -> impl Iterator<Item = (&Key, &IngressView)> {
        self.all(Kind::Ingress).filter_map(|(key, entry)| match &entry.detail {
            Detail::Ingress(ingress) => Some((key, &**ingress)),
            _ => None,
        })
    }

    pub(crate) fn policies_in(
        &self,
        namespace: &str,
    ) -> impl Iterator<Item = &PolicyView> + use<'_> {
        let policies = self.objects.range(Key::span(Kind::NetworkPolicy, namespace));
        policies.filter_map(|(_, entry)| match &entry.detail {
            Detail::Policy(policy) => Some(&**policy),
            _ => None,
        })
    }

    pub(crate) fn site_of(&self, name: &NodeName) -> SiteId {
        self.node(name)
            .map_or_else(|| SiteId::Alone(name.clone()), |node| self.sites.of(name, node))
    }

    pub(super) fn index_network(&mut self, key: &Key, entry: &Entry, present: bool) {
        if let Some(service) = entry.served(key) {
            self.slices.set(service, key, present);
        }
        match &entry.detail {
            Detail::Pod(_) => {
                let services = self.services_of(&key.namespace, &entry.meta.labels);
                for service in services.cloned().collect::<Vec<_>>() {
                    self.members.set(service, key, present);
                }
            }
            Detail::Service(service) => {
                let pods = self.objects.range(Key::span(Kind::Pod, &key.namespace));
                for (pod, _) in pods.filter(|(_, pod)| service.selects(&pod.meta.labels)) {
                    self.members.set(key.clone(), pod, present);
                }
            }
            Detail::Node(name, node) => {
                self.sites.set(name, node, present);
                match node.block {
                    Some(block) if present => drop(self.blocks.insert(block, name.clone())),
                    Some(block) => drop(self.blocks.remove(&block)),
                    None => {}
                }
            }
            _ => {}
        }
    }
}
