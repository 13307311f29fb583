//! What the view keeps of one object, as far as that follows from the object alone. Any thread can work it out.

use std::time::Duration;

use serde_json::Value;
use skerry_objects::Kind;
use skerry_protocol::Digest;
use skerry_protocol::pod::Source;

use super::{
    Detail, Entry, IngressView, Meta, NodeView, PodView, PolicyView, ServiceView, SliceView, lower,
};
use crate::store::Key;
use crate::tenancy::Charge;

pub(crate) struct Sketch {
    pub(super) entry: Entry,
    /// Of a kind whose objects differ in it.
    pub(super) charge: Option<Charge>,
}

impl Sketch {
    /// `ready_since` is for a pod.
    pub(crate) fn of(key: &Key, object: &Value, ready_since: Option<Duration>) -> Self {
        let meta = Meta::of(key, object);
        let detail = match key.kind {
            Kind::Pod => {
                PodView::of(object, &meta, ready_since).map(|it| Detail::Pod(Box::new(it)))
            }
            Kind::Node => {
                key.name.parse().ok().map(|name| Detail::Node(name, Box::new(NodeView::of(object))))
            }
            Kind::Service => Some(Detail::Service(Box::new(ServiceView::of(key, object)))),
            Kind::EndpointSlice => SliceView::of(object).map(|it| Detail::Slice(Box::new(it))),
            Kind::Ingress => IngressView::of(object).map(|it| Detail::Ingress(Box::new(it))),
            Kind::NetworkPolicy => Some(Detail::Policy(Box::new(PolicyView::of(object)))),
            Kind::ConfigMap => Some(Detail::Data(Digest::of(&lower::data(
                &Source::ConfigMap(String::new()),
                object,
            )))),
            Kind::Secret => {
                Some(Detail::Data(Digest::of(&lower::data(&Source::Secret(String::new()), object))))
            }
            Kind::Event => {
                let revision = object["metadata"]["resourceVersion"]
                    .as_str()
                    .and_then(|text| text.parse().ok());
                revision.map(|revision| Detail::Event { revision })
            }
            _ => None,
        };
        let charge = Charge::varies(key.kind).then(|| Charge::of(key.kind, object));
        Self { entry: Entry { meta, detail: detail.unwrap_or(Detail::Other) }, charge }
    }

    /// No index reads more of the object than is here.
    pub(crate) fn suffices(&self) -> bool {
        self.entry.pod().is_some_and(|pod| !pod.has_claims)
    }
}
