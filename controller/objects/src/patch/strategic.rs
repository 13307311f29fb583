//! Strategic merge patches, with their `$` directives.

use std::collections::HashSet;

use serde_json::{Map, Value};

use super::lists::{MergeBy, Placed, field_shape, interleave, is_replaced, merge_by};
use crate::Status;
use crate::json::list;
use crate::schema::Shape;
use crate::text::quoted;

const PATCH: &str = "$patch";
const RETAIN_KEYS: &str = "$retainKeys";
const ORDER: &str = "$setElementOrder/";
const DELETE_VALUES: &str = "$deleteFromPrimitiveList/";

fn malformed(why: impl std::fmt::Display) -> Status {
    Status::bad_request(format!("invalid strategic merge patch: {why}"))
}

/// Null means that the value is deleted.
pub(super) fn merge(shape: &Shape, current: Value, patch: &Value) -> Result<Value, Status> {
    let Value::Object(changes) = patch else { return Ok(patch.clone()) };
    let mut fields = match (directive(patch)?, current) {
        (Directive::Delete, _) => return Ok(Value::Null),
        (Directive::Merge, Value::Object(fields)) => fields,
        _ => Map::new(),
    };
    for (name, operand) in
        changes.iter().filter(|(name, _)| name.starts_with('$') && *name != PATCH)
    {
        let operand = operand
            .as_array()
            .ok_or_else(|| malformed(format_args!("{} must be a list", quoted(name))))?;
        let operand: HashSet<_> = operand.iter().collect();
        if name == RETAIN_KEYS {
            let retained = |name: &str| operand.contains(&Value::from(name));
            let sets =
                |(name, change): &(&String, &Value)| !name.starts_with('$') && !change.is_null();
            if let Some((name, _)) = changes.iter().filter(sets).find(|(name, _)| !retained(name)) {
                return Err(malformed(format_args!(
                    "{} is set but is not in {RETAIN_KEYS}",
                    quoted(name)
                )));
            }
            fields.retain(|name, _| retained(name));
        } else if let Some(name) = name.strip_prefix(DELETE_VALUES) {
            if let Some(Value::Array(items)) = fields.get_mut(name) {
                items.retain(|item| !operand.contains(item));
            }
        } else if !name.starts_with(ORDER) {
            return Err(malformed(format_args!("unknown directive {}", quoted(name))));
        }
    }

    // A list is merged, and so put in order, even when only its order is given.
    let no_items = Value::Array(Vec::new());
    let only_ordered = changes.keys().filter_map(|name| name.strip_prefix(ORDER));
    let only_ordered =
        only_ordered.filter(|name| !changes.contains_key(*name) && merge_by(shape, name).is_some());
    let changed = changes
        .iter()
        .filter(|(name, _)| !name.starts_with('$'))
        .map(|(name, change)| (name.as_str(), change));
    for (name, change) in changed.chain(only_ordered.map(|name| (name, &no_items))) {
        let (current, inner) = (fields.remove(name).unwrap_or_default(), field_shape(shape, name));
        let merged = match (change, merge_by(shape, name)) {
            (Value::Array(items), Some(by)) => {
                let order = changes.get(&format!("{ORDER}{name}")).map(list);
                merge_list(inner.item(), by, list(&current), items, order)?.into()
            }
            (Value::Array(items), None) => {
                items.iter().filter(|item| !is_replace_marker(item)).cloned().collect()
            }
            _ if is_replaced(shape.name(), name) => merge(inner, Value::Null, change)?,
            _ => merge(inner, current, change)?,
        };
        if !merged.is_null() {
            fields.insert(name.to_owned(), merged);
        }
    }
    Ok(fields.into())
}

enum Directive {
    Merge,
    Replace,
    Delete,
}

fn directive(patch: &Value) -> Result<Directive, Status> {
    match patch.get(PATCH).map(Value::as_str) {
        None | Some(Some("merge")) => Ok(Directive::Merge),
        Some(Some("replace")) => Ok(Directive::Replace),
        Some(Some("delete")) => Ok(Directive::Delete),
        Some(_) => Err(malformed(format_args!("{PATCH} must be merge, replace or delete"))),
    }
}

/// `{"$patch": "replace"}` as an item says that the other items replace the list.
fn is_replace_marker(item: &Value) -> bool {
    item[PATCH] == "replace" && item.as_object().is_some_and(|fields| fields.len() == 1)
}

fn merge_list(
    shape: &Shape,
    by: MergeBy,
    current: &[Value],
    patch: &[Value],
    order: Option<&[Value]>,
) -> Result<Vec<Value>, Status> {
    let current = if patch.iter().any(is_replace_marker) { &[] } else { current };
    let patch = patch.iter().filter(|item| !is_replace_marker(item));
    if let MergeBy::Key(key) = by
        && patch.clone().any(|item| item[key].is_null())
    {
        return Err(malformed(format_args!("each {} in a list needs its {key:?}", shape.name())));
    }
    let (deletions, changes): (Vec<_>, Vec<_>) =
        patch.cloned().partition(|item| item[PATCH] == "delete");
    let deleted: HashSet<_> = deletions.iter().map(|item| by.key(item)).collect();
    let kept: Vec<_> =
        current.iter().filter(|item| !deleted.contains(by.key(item))).cloned().collect();

    let pairs = by.pair(&changes, &kept);
    let mut kept: Vec<_> = kept.into_iter().map(Some).collect();
    let mut named = Vec::new();
    for (change, place) in changes.iter().zip(pairs) {
        let before = place.and_then(|index| kept[index].take()).unwrap_or_default();
        named.push((place, merge(shape, before, change)?));
    }
    let rest = kept
        .into_iter()
        .enumerate()
        .filter_map(|(index, item)| Some((Some(index), item?)))
        .collect();
    Ok(match order {
        Some(order) => in_order(by, order, named.into_iter().chain::<Vec<_>>(rest).collect()),
        None => interleave(named, rest),
    })
}

fn in_order(by: MergeBy, order: &[Value], mut items: Vec<Placed>) -> Vec<Value> {
    items.sort_by_key(|(place, _)| place.unwrap_or(usize::MAX));
    let values: Vec<_> = items.iter().map(|(_, item)| item.clone()).collect();
    let mut items: Vec<_> = items.into_iter().map(Some).collect();
    let named =
        by.pair(order, &values).into_iter().filter_map(|index| items[index?].take()).collect();
    interleave(named, items.into_iter().flatten().collect())
}
