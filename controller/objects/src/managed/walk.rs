//! Walks over objects by their layout: list, compare, merge and prune their fields.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::layout::{Layout, Part};
use super::set::FieldSet;

/// The fields that a manifest states. The error is the step to an item that is there twice.
pub(super) fn stated(layout: Layout, value: &Value) -> Result<FieldSet, String> {
    let Some(parts) = layout.parts(value) else {
        return Ok(FieldSet { member: true, ..FieldSet::default() });
    };
    let mut set = FieldSet { member: value.is_object() && parts.is_empty(), ..FieldSet::default() };
    for part in parts {
        let mut child = stated(part.layout, part.value)?;
        child.member |= !part.named;
        if set.children.contains_key(&part.step) {
            return Err(part.step);
        }
        set.put(&part.step, child);
    }
    Ok(set)
}

#[derive(Default)]
pub(super) struct Difference {
    /// Added or given another value.
    pub changed: FieldSet,
    pub removed: FieldSet,
}

/// Null counts as absent, except where a custom object gains one.
pub(super) fn compare(layout: Layout, old: &Value, new: &Value) -> Difference {
    let mut difference = Difference::default();
    if old == new {
        return difference;
    }
    let (before, after) = (layout.parts(old), layout.parts(new));
    difference.removed.member = new.is_null();
    difference.changed.member = !new.is_null() && (before.is_none() || after.is_none());
    let mut pairs = HashMap::new();
    for part in before.into_iter().flatten() {
        pairs.insert(part.step, (part.layout, part.value, &Value::Null));
    }
    for part in after.into_iter().flatten() {
        if part.value.is_null()
            && matches!(part.layout, Layout::Custom(_))
            && !pairs.contains_key(&part.step)
        {
            difference.changed.put(&part.step, FieldSet { member: true, ..FieldSet::default() });
        }
        pairs.entry(part.step).or_insert((part.layout, &Value::Null, &Value::Null)).2 = part.value;
    }
    for (step, (layout, old, new)) in pairs {
        let inner = compare(layout, old, new);
        difference.changed.put(&step, inner.changed);
        difference.removed.put(&step, inner.removed);
    }
    difference
}

/// What is wanted wins, and the rest of what is live stays.
pub(super) fn merge(layout: Layout, live: &Value, wanted: &Value) -> Value {
    let Some(present) = layout.parts(live) else { return wanted.clone() };
    let stated = match layout.parts(wanted) {
        Some(stated) if live.is_object() == wanted.is_object() => stated,
        // `labels:` with nothing under it says nothing about the labels of others.
        None if wanted.is_null() => return live.clone(),
        _ => return wanted.clone(),
    };
    let places: HashMap<_, _> = present.iter().enumerate().map(|(at, it)| (&it.step, at)).collect();
    let merged = |part: &Part| {
        let place = places.get(&part.step).copied();
        (place, merge(part.layout, place.map_or(&Value::Null, |at| present[at].value), part.value))
    };
    if let (Value::Object(live), Value::Object(wanted)) = (live, wanted) {
        let others = live.iter().filter(|(name, _)| !wanted.contains_key(*name));
        let others = others.map(|(name, value)| (name.clone(), value.clone()));
        let own = wanted.keys().zip(&stated).map(|(name, part)| (name.clone(), merged(part).1));
        return others.chain(own).collect();
    }
    let named: HashSet<_> = stated.iter().map(|part| &part.step).collect();
    let others = present.iter().enumerate().filter(|(_, part)| !named.contains(&part.step));
    // The order is the manifest's. What it does not name stays ahead of the item that it was ahead
    // of, and new items go after it: a variable must still follow those that it refers to.
    let (mut others, mut items) = (others.peekable(), Vec::new());
    let own: Vec<_> = stated.iter().map(merged).collect();
    for run in own.split_inclusive(|(place, _)| place.is_some()) {
        let end = run.last().and_then(|(place, _)| *place).unwrap_or(usize::MAX);
        while let Some((_, earlier)) = others.next_if(|(at, _)| *at < end) {
            items.push(earlier.value.clone());
        }
        items.extend(run.iter().map(|(_, item)| item.clone()));
    }
    items.into_iter().chain(others.map(|(_, part)| part.value.clone())).collect()
}

/// Removes what was in the `last` manifest and is `owned` no longer.
pub(super) fn prune(layout: Layout, value: &mut Value, last: &FieldSet, owned: &FieldSet) {
    let Some(parts) = layout.parts(value) else { return };
    let parts: Vec<_> = parts.into_iter().map(|it| (it.step, it.layout, it.named)).collect();
    let (mut parts, nothing) = (parts.into_iter(), FieldSet::default());
    let in_metadata = matches!(layout, Layout::Fields(shape) if shape.name() == "ObjectMeta");
    let mut keep = |value: &mut Value| {
        let Some((step, layout, named)) = parts.next() else { return true };
        let Some(last) = last.children.get(&step) else { return true };
        let owned = owned.children.get(&step).unwrap_or(&nothing);
        // To state a field of a struct is to state the struct; not so for an item or an entry.
        let holds = |set: &FieldSet| set.member || (named && !set.is_empty());
        prune(layout, value, last, owned);
        // What is left of labels and the like is the controller's, which owns without a record.
        let is_shared = in_metadata && layout.parts(value).is_some_and(|left| !left.is_empty());
        !holds(last) || holds(owned) || is_shared
    };
    match value {
        Value::Object(fields) => fields.retain(|_, value| keep(value)),
        Value::Array(items) => items.retain_mut(keep),
        _ => {}
    }
}
