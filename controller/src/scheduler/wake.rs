//! Which changes can give a waiting pod a node.

use std::cmp::Reverse;

use skerry_objects::Kind;
use skerry_protocol::NodeName;

use super::Task;
use crate::store::Key;
use crate::view::{Entry, PodView, View};
use crate::work::{Queue, Work};

/// The view already holds the change. `before` is what it replaced.
pub(crate) fn wake(view: &View, key: &Key, before: Option<&Entry>, queue: &mut Queue) {
    let after = view.objects.get(key);
    if before == after {
        return;
    }
    let relabelled =
        before.is_some_and(|old| after.is_none_or(|it| it.meta.labels != old.meta.labels));
    if let Some((name, _)) = before.or(after).and_then(Entry::node) {
        room_on(view, name, queue);
    }
    match key.kind {
        // Labels say which nodes are one place, and which namespaces a term reaches.
        Kind::Node | Kind::Namespace if relabelled => queue.wake(Work::ScheduleAll),
        Kind::Pod => {
            pods(view, [key], queue);
            pod(view, before.and_then(Entry::pod), after.and_then(Entry::pod), relabelled, queue);
        }
        _ => {}
    }
}

fn pod(
    view: &View,
    before: Option<&PodView>,
    after: Option<&PodView>,
    relabelled: bool,
    queue: &mut Queue,
) {
    let [before, after] = [before, after].map(|pod| pod.filter(|pod| pod.holds_room()));
    if let Some(node) = after.and_then(PodView::node) {
        // What a nominee must displace depends on every pod of its node.
        let waiting = view.scheduling.waiting_for.get(node);
        pods(view, waiting.filter(|key| view.scheduling.nominees.contains(key)), queue);
        if before.is_none_or(|old| old.nominated || old.written_off) {
            queue.wake(Work::Schedule(Task::Followers));
        }
    }
    let Some((old, node)) = before.and_then(|old| Some((old, old.node()?))) else { return };
    // Its room is free or may be taken over, its swap has moved on, or it counts differently.
    let eased = |new: &PodView| {
        relabelled
            || (old.node(), old.deletion, old.written_off)
                != (new.node(), new.deletion, new.written_off)
            || (old.stage != new.stage
                && new.placement.as_ref().is_some_and(|it| it.replaces.is_some()))
    };
    if after.is_none_or(eased) {
        room_on(view, node, queue);
        if !old.demands.rules.pod_terms.is_empty() {
            queue.wake(Work::ScheduleAll);
        }
    }
}

fn room_on(view: &View, node: &NodeName, queue: &mut Queue) {
    queue.wake(Work::Schedule(Task::Roamers));
    pods(view, view.scheduling.waiting_for.get(node), queue);
}

/// Wakes those of the pods that wait for a node.
pub(super) fn pods<'a>(view: &View, keys: impl IntoIterator<Item = &'a Key>, queue: &mut Queue) {
    queue.wake_all(keys.into_iter().filter_map(|key| {
        let pod = view.pod(key).filter(|pod| pod.awaits_node())?;
        let priority = Reverse(pod.demands.priority);
        Some(Work::Schedule(Task::Pod { priority, created: pod.created.clone(), key: key.clone() }))
    }));
}
