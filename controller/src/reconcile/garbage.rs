//! Removes what has lost its reason to exist: objects without owners, pods of nodes that are deleted or out of service, and the
//! content of deleted namespaces.

use skerry_objects::{Kind, Status};

use crate::api::{Propagation, delete_object};
use crate::state::State;
use crate::store::Key;
use crate::view::View;

#[derive(Debug, PartialEq, Eq)]
enum Verdict {
    Keep,
    Delete,
    /// No device will ever confirm it.
    Forget,
}

fn judge(view: &View, key: &Key) -> Verdict {
    let Some(entry) = view.objects.get(key) else { return Verdict::Keep };
    if let Some((pod, name)) = entry.pod().and_then(|pod| Some((pod, pod.node()?))) {
        let given_up = view
            .node(name)
            .is_none_or(|node| node.out_of_service && !pod.demands.tolerates_out_of_service);
        match (given_up, view.is_cut_off(pod) && pod.lease().is_none()) {
            (true, true) => return Verdict::Forget,
            // A lease is waited out even so, in case the operator is wrong about the device.
            (true, false) => return Verdict::Delete,
            (false, _) => {}
        }
    }
    let owned = entry.meta.owners.iter().any(|owner| view.has(owner));
    let undeletable = *key == Key::cluster(Kind::Namespace, "default");
    if owned || entry.meta.owners.is_empty() || entry.meta.deleting || undeletable {
        Verdict::Keep
    } else {
        Verdict::Delete
    }
}

pub(crate) fn collect(state: &mut State, key: &Key) -> Result<(), Status> {
    let grace = match judge(&state.view, key) {
        Verdict::Keep => return Ok(()),
        Verdict::Delete => None,
        Verdict::Forget => Some(0),
    };
    delete_object(state, key, grace, Propagation::Background).map(drop)
}

pub(crate) fn namespace(state: &mut State, key: &Key) -> Result<(), Status> {
    let view = &state.view;
    if !view.objects.get(key).is_some_and(|entry| entry.meta.deleting) {
        return Ok(());
    }
    let mut content = Kind::ALL
        .iter()
        .filter(|kind| kind.namespaced())
        .flat_map(|kind| view.keys_in(*kind, &key.name))
        .peekable();
    if content.peek().is_none() {
        return state.store.remove(key);
    }
    let left: Vec<Key> = content
        .filter(|key| view.objects.get(key).is_some_and(|entry| !entry.meta.deleting))
        .cloned()
        .collect();
    left.iter()
        .try_for_each(|key| delete_object(state, key, None, Propagation::Background).map(drop))
}
