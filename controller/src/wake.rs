//! Which work a change to an object calls for.

use skerry_objects::Kind;

use crate::store::Key;
use crate::view::{Detail, Entry, PodView, Stage, View};
use crate::work::{Queue, Work};

/// The view already holds the change. `before` is what it replaced.
pub(crate) fn after_change(view: &View, key: &Key, before: Option<&Entry>, queue: &mut Queue) {
    let after = view.objects.get(key);
    queue.wake_all(reconciler(key));
    for entry in before.into_iter().chain(after) {
        // A Deployment looks at its pods too, for what no ReplicaSet's status counts.
        let owner = entry.meta.controller().and_then(|owner| owner.key.as_ref());
        let above = owner.and_then(|owner| view.controller_of(owner, Kind::Deployment));
        queue.wake_all(owner.into_iter().chain(above).filter_map(reconciler));
    }
    crate::network::wake::after_change(view, key, before, queue);
    crate::access::wake(view, key, queue);
    if before != after {
        ownership(view, key, before, after, queue);
        by_kind(view, key, before, after, queue);
    }
}

fn reconciler(key: &Key) -> Option<Work> {
    match key.kind {
        Kind::ReplicaSet => Some(Work::ReplicaSet(key.clone())),
        Kind::Deployment => Some(Work::Deployment(key.clone())),
        Kind::Namespace => Some(Work::Namespace(key.clone())),
        _ => None,
    }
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
        let adopter = if key.kind == Kind::Pod { Kind::ReplicaSet } else { Kind::Deployment };
        queue.wake_all(view.keys_in(adopter, &key.namespace).filter_map(reconciler));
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
            queue.wake_all([Work::ScheduleAll, Work::Silence(name.clone())]);
            for pod in view.pods_on.get(name) {
                queue.wake(Work::Collect(pod.clone()));
                // A rollout does not wait for a node that has just become unreachable.
                queue.wake_all(
                    view.controller_of(pod, Kind::ReplicaSet)
                        .and_then(|set| view.controller_of(set, Kind::Deployment))
                        .and_then(reconciler),
                );
            }
        }
        Detail::Data(_) => {
            let nodes = view.readers.get(key).filter_map(|pod| view.pod(pod)?.node());
            queue.wake_all(nodes.cloned().map(Work::Assign));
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
    if view.unplaced.contains(key) {
        queue.wake(Work::Schedule(key.clone()));
    }
    queue.wake_all(after.and_then(PodView::node).cloned().map(Work::Silence));
    if before.is_some_and(PodView::is_leaving_on_lease)
        && !after.is_some_and(PodView::is_leaving_on_lease)
    {
        queue.wake_all(view.keys_in(Kind::ReplicaSet, &key.namespace).filter_map(reconciler));
    }
    let holds_room = |pod: &PodView| pod.placement.is_some() && pod.stage != Stage::Finished;
    // Its room is free or may be taken over, its swap has moved on, or its node has been heard from again.
    let eased = |(old, new): (&PodView, &PodView)| {
        old.deletion != new.deletion
            || (old.stage != new.stage
                && new.placement.as_ref().is_some_and(|it| it.replaces.is_some()))
            || (old.written_off && !new.written_off)
    };
    if before.is_some_and(holds_room)
        && (!after.is_some_and(holds_room) || before.zip(after).is_some_and(eased))
    {
        queue.wake(Work::ScheduleAll);
    }
    queue.wake_all(
        before.into_iter().chain(after).filter_map(PodView::node).cloned().map(Work::Assign),
    );
}
