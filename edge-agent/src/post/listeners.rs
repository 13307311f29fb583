//! The pods that have subscribed, on this node.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use skerry_protocol::PodUid;
use skerry_protocol::edge::{Code, Fault, MAX_FILTERS, covers};
use skerry_sandbox::Subscription;
use tokio::sync::watch;

use skerry_io::lock;

const MAX_OF_A_POD: usize = 16;
/// For each subscription. More are dropped.
const WAITING: usize = 128;

struct Listener {
    pod: PodUid,
    /// From its namespace on.
    filter: String,
    inbox: tokio::sync::mpsc::Sender<(String, Bytes)>,
}

#[derive(Default)]
pub(super) struct Listeners {
    /// With the last number that was given out.
    all: Mutex<(BTreeMap<u64, Listener>, u64)>,
    /// What to ask of the broker. None covers another, which would have it send a message twice.
    pub(super) filters: watch::Sender<BTreeSet<String>>,
}

struct Lease(Arc<Listeners>, u64);

impl Drop for Lease {
    fn drop(&mut self) {
        let (all, _) = &mut *lock(&self.0.all);
        all.remove(&self.1);
        self.0.review(all);
    }
}

impl Listeners {
    pub(super) fn add(
        self: &Arc<Self>,
        pod: PodUid,
        filter: String,
    ) -> Result<Subscription, Fault> {
        let (all, count) = &mut *lock(&self.all);
        let filters = BTreeSet::from_iter(all.values().map(|it| &it.filter).chain([&filter]));
        if filters.len() > MAX_FILTERS
            || all.values().filter(|it| it.pod == pod).count() >= MAX_OF_A_POD
        {
            let why = format!(
                "a pod has at most {MAX_OF_A_POD} subscriptions, and a node {MAX_FILTERS} different ones"
            );
            return Err(Code::Full.with(why));
        }
        let (inbox, receiver) = tokio::sync::mpsc::channel(WAITING);
        *count += 1;
        all.insert(*count, Listener { pod, filter, inbox });
        self.review(all);
        Ok(Subscription::new(receiver, Lease(self.clone(), *count)))
    }

    fn review(&self, all: &BTreeMap<u64, Listener>) {
        let wanted = BTreeSet::from_iter(all.values().map(|it| &it.filter));
        let is_widest =
            |own: &&&String| !wanted.iter().any(|other| other != *own && covers(other, own));
        let widest = wanted.iter().filter(is_widest).map(|it| (*it).clone()).collect();
        self.filters.send_if_modified(|filters| std::mem::replace(filters, widest) != *filters);
    }

    /// Those with a filter that this one covers, or that covers this topic.
    pub(super) fn pods_of(&self, topic: &str) -> Vec<PodUid> {
        let (all, _) = &*lock(&self.all);
        all.values()
            .filter(|it| covers(&it.filter, topic) || covers(topic, &it.filter))
            .map(|it| it.pod)
            .collect()
    }

    /// Returns the pods that have too many waiting, and so miss it.
    pub(super) fn deliver(&self, topic: &str, data: &Bytes) -> Vec<PodUid> {
        let ((all, _), within) = (&*lock(&self.all), topic.split_once('/').map_or("", |it| it.1));
        let hearers = all.values().filter(|it| covers(&it.filter, topic));
        hearers
            .filter(|it| it.inbox.try_send((within.to_owned(), data.clone())).is_err())
            .map(|it| it.pod)
            .collect()
    }
}
