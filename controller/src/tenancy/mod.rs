//! What a namespace may take: ResourceQuotas and LimitRanges.

mod charge;
mod index;
mod limits;
mod quota;

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};
use skerry_objects::{Kind, Status};

pub(crate) use self::charge::Charge;
pub(crate) use self::index::{Index, Unsettled};
use self::quota::Quota;
use crate::access;
use crate::json::Json;
use crate::state::State;
use crate::store::Key;
use crate::view::{Entry, View};
use crate::work::{Queue, Work};

/// Bring the status of this ResourceQuota up to date.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Task(Key);

/// The view already holds the change. `before` is what it replaced.
pub(crate) fn wake(view: &View, key: &Key, before: Option<&Entry>, queue: &mut Queue) {
    let comes_or_goes = before.is_some() != view.objects.contains_key(key);
    let matters = comes_or_goes || Charge::varies(key.kind) || key.kind == Kind::ResourceQuota;
    if matters && key.kind.namespaced() {
        let quotas = view.keys_in(Kind::ResourceQuota, &key.namespace);
        queue.wake_all(quotas.map(|quota| Work::Tenancy(Task(quota.clone()))));
    }
}

pub(crate) fn perform(state: &mut State, Task(key): &Task) -> Result<(), Status> {
    let Some(mut object) = state.store.get(key)? else { return Ok(()) };
    let used = Quota(&object).used(state.view.tenancy.charges(&key.namespace));
    let used: Map<_, _> =
        used.into_iter().map(|(name, amount)| (name.into(), amount.to_string().into())).collect();
    let mut status = json!({});
    status.set("hard", object["spec"]["hard"].clone());
    status.set("used", used.into());
    object["status"] = status;
    state.store.put(key, &mut object)
}

/// Gives a new pod the defaults of its namespace's LimitRanges, and holds it or a claim to their bounds.
pub(crate) fn complete(
    state: &State,
    key: &Key,
    object: &mut Value,
    old: Option<&Value>,
) -> Result<(), Status> {
    // What was let in stays in, and can still be relabelled and released.
    let asks_anew = match (key.kind, old) {
        (Kind::Pod | Kind::PersistentVolumeClaim, None) => true,
        (Kind::PersistentVolumeClaim, Some(old)) => {
            old["spec"]["resources"] != object["spec"]["resources"]
        }
        _ => false,
    };
    if !asks_anew {
        return Ok(());
    }
    let ranges = in_force(state, Kind::LimitRange, key)?;
    let items = Vec::from_iter(ranges.iter().flat_map(|range| range["spec"]["limits"].items()));
    if key.kind == Kind::Pod && limits::fill_in(&items, object) {
        // A default limit can be less than the container's own request.
        skerry_objects::admit(Kind::Pod, object.clone(), None)
            .map_err(|problems| Status::invalid(Kind::Pod, &key.name, problems))?;
    }
    match &limits::breaches(&items, key.kind, &object["spec"])[..] {
        [] => Ok(()),
        [only] => Err(refusal(key, only)),
        several => Err(refusal(key, &format!("[{}]", several.join(", ")))),
    }
}

/// Refuses a write that would take its namespace past a quota.
pub(crate) fn check_quotas(
    state: &State,
    unsettled: &mut Unsettled,
    key: &Key,
    old: Option<&Value>,
    new: &Value,
) -> Result<(), Status> {
    if !key.kind.namespaced() || (old.is_some() && !Charge::varies(key.kind)) {
        return Ok(());
    }
    let quotas = in_force(state, Kind::ResourceQuota, key)?;
    if quotas.is_empty() {
        return Ok(());
    }
    unsettled.catch_up(state)?;
    let (before, after) = (old.map(|old| Charge::of(key.kind, old)), Charge::of(key.kind, new));
    quotas.iter().map(Quota).try_for_each(|quota| {
        let settled = state.view.tenancy.charges(&key.namespace);
        let others = settled.chain(unsettled.charges(&key.namespace));
        quota.judge(others, before.as_ref(), &after, new).map_err(|why| refusal(key, &why))
    })
}

/// The objects of a kind beside `key`, with those that the request under way has written.
fn in_force(state: &State, kind: Kind, key: &Key) -> Result<Vec<Value>, Status> {
    let written = state.unsettled().iter().map(|change| &change.key);
    let written = written.filter(|other| other.kind == kind && other.namespace == key.namespace);
    let keys: BTreeSet<_> = state.view.keys_in(kind, &key.namespace).chain(written).collect();
    keys.into_iter().filter_map(|key| state.store.get(key).transpose()).collect()
}

fn refusal(key: &Key, why: &str) -> Status {
    Status::forbidden(format!("{}: {why}", access::is_forbidden(key))).about(key.kind, &key.name)
}

/// Of the message with which a pod was refused.
pub(crate) fn is_over_quota(refusal: &str) -> bool {
    refusal.contains("exceeded quota")
}
