//! Owner references: a controller owns exactly the objects that its selector matches.

use serde_json::{Value, json};
use skerry_objects::selector::LabelSelector;
use skerry_objects::{Kind, Status};

use crate::json::Json;
use crate::state::State;
use crate::state::remove::disown;
use crate::store::Key;
use crate::view::{Entry, Uid, View};

pub(super) fn reference_to(owner: &Value) -> Value {
    json!({
        "apiVersion": owner["apiVersion"],
        "kind": owner["kind"],
        "name": owner["metadata"]["name"],
        "uid": owner["metadata"]["uid"],
        "controller": true,
        "blockOwnerDeletion": true,
    })
}

pub(super) fn controlled<'a>(
    view: &'a View,
    owner: &Value,
    kind: Kind,
) -> impl Iterator<Item = &'a Key> + use<'a> {
    let uid: Uid = owner["metadata"]["uid"].text().into();
    let controller = |child: &Key| view.objects.get(child)?.meta.controller();
    let dependents = view.dependents.get(&uid);
    dependents.filter(move |child| {
        child.kind == kind && controller(child).is_some_and(|by| by.uid == uid)
    })
}

/// Lets go of what no longer matches, adopts what matches and has no controller, and returns what
/// the owner then has.
pub(super) fn claim(
    state: &mut State,
    key: &Key,
    owner: &Value,
    kind: Kind,
) -> Result<Vec<Key>, Status> {
    claim_if(state, key, owner, kind, |_, _, matches| matches)
}

/// Like [`claim`], where `belongs` has the last word. It is told whether the selector matches.
pub(super) fn claim_if(
    state: &mut State,
    key: &Key,
    owner: &Value,
    kind: Kind,
    belongs: impl Fn(&Key, &Entry, bool) -> bool,
) -> Result<Vec<Key>, Status> {
    let (selector, uid) =
        (LabelSelector::from_value(&owner["spec"]["selector"]), owner["metadata"]["uid"].text());
    let view = &state.view;
    let meta = |child: &Key| view.objects.get(child).map(|entry| &entry.meta);
    let matches = |child: &Key| {
        let entry = view.objects.get(child);
        entry.is_some_and(|it| belongs(child, it, selector.matches(&it.meta.labels)))
    };
    let (mut owned, strays): (Vec<Key>, Vec<Key>) =
        controlled(view, owner, kind).cloned().partition(matches);
    let orphans = view.uncontrolled.range(Key::span(kind, &key.namespace));
    let orphans: Vec<Key> = orphans
        .filter(|child| matches(child) && meta(child).is_some_and(|meta| !meta.deleting))
        .cloned()
        .collect();

    for stray in &strays {
        state.edit(stray, |child| disown(child, uid))?;
    }
    for orphan in orphans {
        state.edit(&orphan, |child| {
            disown(child, uid);
            let references = child["metadata"]["ownerReferences"]
                .items()
                .iter()
                .cloned()
                .chain([reference_to(owner)])
                .collect();
            child["metadata"].set("ownerReferences", references);
        })?;
        owned.push(orphan);
    }
    Ok(owned)
}

/// An owner that is being deleted, or whose namespace is, makes nothing new.
pub(super) fn is_ending(state: &State, key: &Key) -> bool {
    state.view.is_closing(&key.namespace)
        || state.view.objects.get(key).is_some_and(|owner| owner.meta.deleting)
}
