//! Which changes can give a waiting pod a node.

use super::Task;
use crate::store::Key;
use crate::view::{Entry, PodView, Stage, View};
use crate::work::{Queue, Work};

/// The view already holds the change. `before` is what it replaced.
pub(crate) fn wake(view: &View, key: &Key, before: Option<&Entry>, queue: &mut Queue) {
    let after = view.objects.get(key);
    if before == after {
        return;
    }
    if before.or(after).and_then(Entry::node).is_some() {
        queue.wake(Work::ScheduleAll);
    }
    if view.unplaced.contains(key) {
        queue.wake(Work::Schedule(Task::Pod(key.clone())));
    }
    let (before, after) = (before.and_then(Entry::pod), after.and_then(Entry::pod));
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
}
