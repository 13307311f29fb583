//! Which work a change to an object calls for.

use skerry_objects::Kind;

use crate::store::Key;
use crate::view::{Detail, Entry, PodView, Stage, View};
use crate::work::{Queue, Work};

const POD_OWNERS: [Kind; 4] = [Kind::ReplicaSet, Kind::DaemonSet, Kind::StatefulSet, Kind::Job];

/// The view already holds the change. `before` is what it replaced.
pub(crate) fn after_change(view: &View, key: &Key, before: Option<&Entry>, queue: &mut Queue) {
    let after = view.objects.get(key);
    queue.wake_all(reconciler(key));
    for entry in before.into_iter().chain(after) {
        // A Deployment looks at its pods too, for what no ReplicaSet's status counts.
        let owner = entry.meta.controller().and_then(|owner| owner.key.as_ref());
        let above = owner.and_then(|owner| view.controller_of(owner, Kind::Deployment));
        // So does the parent of a site's Deployment, for its waves.
        let top = above.and_then(|above| view.controller_of(above, Kind::Deployment));
        queue.wake_all(owner.into_iter().chain(above).chain(top).filter_map(reconciler));
    }
    crate::network::wake::after_change(view, key, before, queue);
    crate::access::wake(view, key, queue);
    crate::scheduler::wake(view, key, before, queue);
    crate::disruption::wake(view, key, before, queue);
    crate::volumes::wake(view, key, before, queue);
    crate::tenancy::wake(view, key, before, queue);
    if before != after {
        ownership(view, key, before, after, queue);
        by_kind(view, key, before, after, queue);
    }
}

pub(crate) fn reconciler(key: &Key) -> Option<Work> {
    match key.kind {
        Kind::ReplicaSet => Some(Work::ReplicaSet(key.clone())),
        Kind::Deployment => Some(Work::Deployment(key.clone())),
        Kind::StatefulSet => Some(Work::StatefulSet(key.clone())),
        Kind::DaemonSet => Some(Work::DaemonSet(key.clone())),
        Kind::Job => Some(Work::Job(key.clone())),
        Kind::CronJob => Some(Work::CronJob(key.clone())),
        Kind::HorizontalPodAutoscaler => Some(Work::Autoscale),
        Kind::Namespace => Some(Work::Namespace(key.clone())),
        _ => None,
    }
}

fn wake_kinds(view: &View, kinds: &[Kind], namespace: &str, queue: &mut Queue) {
    let keys = kinds.iter().flat_map(|kind| view.keys_in(*kind, namespace));
    queue.wake_all(keys.filter_map(reconciler));
}

fn ownership(
    view: &View,
    key: &Key,
    before: Option<&Entry>,
    after: Option<&Entry>,
    queue: &mut Queue,
) {
    let (old, new) = (before.map(|entry| &entry.meta), after.map(|entry| &entry.meta));
    if old == new {
        return;
    }
    queue.wake_all(
        old.into_iter().chain(new).flat_map(|meta| &meta.images).copied().map(Work::Blob),
    );
    if let Some(old) = old.filter(|old| new.is_none_or(|new| new.uid != old.uid)) {
        queue.wake_all(view.dependents.get(&old.uid).cloned().map(Work::Collect));
    }
    match new {
        Some(_) => queue.wake(Work::Collect(key.clone())),
        None if key.kind.namespaced() => {
            queue.wake(Work::Namespace(Key::cluster(Kind::Namespace, &key.namespace)))
        }
        None => {}
    }
    if view.uncontrolled.contains(key) {
        let adopters: &[Kind] = match key.kind {
            Kind::ReplicaSet => &[Kind::Deployment],
            Kind::ControllerRevision => &[Kind::DaemonSet, Kind::StatefulSet],
            _ => &POD_OWNERS,
        };
        wake_kinds(view, adopters, &key.namespace, queue);
    }
}

fn by_kind(
    view: &View,
    key: &Key,
    before: Option<&Entry>,
    after: Option<&Entry>,
    queue: &mut Queue,
) {
    let Some(either) = after.or(before) else { return };
    match &either.detail {
        Detail::Pod(_) => {
            pod(view, key, before.and_then(Entry::pod), after.and_then(Entry::pod), queue)
        }
        Detail::Node(name, _) => {
            queue.wake_all([Work::Silence(name.clone()), Work::Upgrade]);
            let [was, is] = [before, after].map(|it| Some(it?.node()?.1));
            if was.and_then(|it| it.window.as_ref()) != is.and_then(|it| it.window.as_ref()) {
                queue.wake_all([Work::Window(name.clone()), Work::Assign(name.clone())]);
            }
            queue.wake_all(view.all(Kind::DaemonSet).filter_map(|(set, _)| reconciler(set)));
            queue.wake_all(view.per_site.iter().cloned().map(Work::PerSite));
            let is_relabelled = before.map(|it| &it.meta.labels) != after.map(|it| &it.meta.labels);
            for pod in view.pods_on.get(name) {
                if is_relabelled
                    && view.pod(pod).is_some_and(|it| it.demands.rules.follows_labels())
                {
                    queue.wake(Work::Locality(pod.clone()));
                }
                queue.wake(Work::Collect(pod.clone()));
                // A rollout does not wait for a node that has just become unreachable.
                let set = view.controller_of(pod, Kind::ReplicaSet);
                let deployment = set.and_then(|set| view.controller_of(set, Kind::Deployment));
                let owner = deployment.or(view.controller_of(pod, Kind::StatefulSet));
                queue.wake_all(owner.and_then(reconciler));
                // Standbys stay in their owner's site, and within reach.
                let is_news = is_relabelled || was.map(|it| it.ready) != is.map(|it| it.ready);
                queue.wake_all(set.filter(|_| is_news).and_then(reconciler));
            }
        }
        Detail::Data(_) => {
            let nodes = view.readers.get(key).filter_map(|pod| view.pod(pod)?.node());
            queue.wake_all(nodes.cloned().map(Work::Assign));
            let followers = view.roll_config.iter().filter(|it| it.namespace == key.namespace);
            queue.wake_all(followers.filter_map(reconciler));
            if key.kind == Kind::Secret {
                // It may be the pull secret that a pod waits for.
                queue.wake(Work::PinAll);
            }
        }
        Detail::Other if key.kind == Kind::Image => queue.wake(Work::PinAll),
        _ => {}
    }
}

fn pod(
    view: &View,
    key: &Key,
    before: Option<&PodView>,
    after: Option<&PodView>,
    queue: &mut Queue,
) {
    if view.unpinned.contains(key) {
        queue.wake(Work::Pin(key.clone()));
    }
    let is_bound = |pod: &&PodView| pod.placement.is_some() && !pod.nominated;
    let [was, is] = [before, after].map(|pod| pod.filter(is_bound).map(|it| &it.demands.rules));
    if was != is && is.is_some_and(|rules| rules.follows_labels()) {
        queue.wake(Work::Locality(key.clone()));
    }
    queue.wake_all(after.and_then(PodView::node).cloned().map(Work::Silence));
    let finished = after.filter(|pod| pod.stage == Stage::Finished);
    queue.wake_all(finished.and_then(PodView::node).cloned().map(Work::Finished));
    if before.is_some_and(PodView::is_leaving_on_lease)
        && !after.is_some_and(PodView::is_leaving_on_lease)
    {
        wake_kinds(view, &POD_OWNERS, &key.namespace, queue);
    }
    queue.wake_all(
        before.into_iter().chain(after).filter_map(PodView::node).cloned().map(Work::Assign),
    );
}
