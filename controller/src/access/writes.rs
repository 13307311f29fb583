//! The checks that need more than a path: on each object of an apply, and against granting what
//! one does not hold.

use serde_json::Value;
use skerry_objects::{Kind, Status};

use super::action::{Action, Resource, Target, is_forbidden};
use super::index::role_of;
use super::rule::Rule;
use super::{Caller, gate};
use crate::json::Json;
use crate::state::State;
use crate::store::Key;

/// A rule's lists multiply. A role with more combinations than this is not compared.
const MAX_ACTIONS: usize = 50_000;
const MISSING_SHOWN: usize = 5;

/// It takes what `kubectl apply` would: `get`, and then `create` or `patch`.
pub(crate) fn may_apply(state: &State, caller: &Caller, key: &Key) -> Result<(), Status> {
    let mut resource = Resource::of(key);
    if key.kind == Kind::Namespace {
        resource.namespace = &key.name;
    }
    state.view.access.demand(caller, resource.to("get"))?;
    match state.store.row(&key.row())? {
        Some(_) => state.view.access.demand(caller, resource.to("patch")),
        None => state.view.access.demand(caller, Resource::of(key).to("create")),
    }
}

pub(crate) fn may_store(
    state: &State,
    caller: &Caller,
    key: &Key,
    old: Option<&Value>,
    new: &Value,
) -> Result<(), Status> {
    let index = &state.view.access;
    match old {
        _ if caller.is_master() => return Ok(()),
        // A patch can create, and its path asked only for `patch`.
        None => index.demand(caller, Resource::of(key).to("create"))?,
        Some(old) if grants_the_same(old, new) => return Ok(()),
        Some(_) => {}
    }
    let aggregates = |role: &Value| !role["aggregationRule"].is_null();
    let granted = match key.kind {
        Kind::Role | Kind::ClusterRole
            if index.allows(caller, &Resource::of(key).to("escalate")) =>
        {
            return Ok(());
        }
        // It could come to hold anything.
        Kind::ClusterRole if aggregates(new) || old.is_some_and(aggregates) => {
            Rule::everything().into()
        }
        Kind::Role | Kind::ClusterRole => Rule::all_of(new),
        Kind::RoleBinding | Kind::ClusterRoleBinding => {
            let role = role_of(key, new);
            let here = Resource { namespace: &key.namespace, ..Resource::of(&role) };
            if index.allows(caller, &here.to("bind")) {
                return Ok(());
            }
            // From the store, which has what the same request has just written.
            Rule::all_of(&state.store.require(&role)?)
        }
        // Whoever sets a user's keys can act as that user.
        Kind::User => {
            let groups = new["spec"]["groups"].items().iter().map(|group| group.text().to_owned());
            return gate::may_be(index, caller, &key.name, &Vec::from_iter(groups));
        }
        _ => return Ok(()),
    };
    let held = Vec::from_iter(index.rules(caller, &key.namespace));
    covers(&held, &granted).map_err(|missing| {
        Status::forbidden(format!(
            "{}: user {:?} (groups={:?}) is attempting to grant RBAC permissions not currently held: {missing}",
            is_forbidden(key),
            caller.name,
            caller.groups,
        ))
    })
}

/// Labels count, because they decide what a role is aggregated into.
fn grants_the_same(old: &Value, new: &Value) -> bool {
    let fields =
        ["/rules", "/aggregationRule", "/subjects", "/roleRef", "/spec", "/metadata/labels"];
    fields.iter().all(|field| old.pointer(field) == new.pointer(field))
}

fn covers(held: &[&Rule], granted: &[Rule]) -> Result<(), String> {
    let mut actions = granted.iter().flat_map(Rule::actions);
    let compared = actions.by_ref().take(MAX_ACTIONS);
    let missing = compared.filter(|action| !held.iter().any(|rule| rule.allows(action)));
    let missing: Vec<String> = missing.take(MISSING_SHOWN).map(describe).collect();
    if !missing.is_empty() {
        Err(missing.join(", "))
    } else if actions.next().is_some() {
        Err(format!("there are more than {MAX_ACTIONS} to compare; split the role"))
    } else {
        Ok(())
    }
}

fn describe(Action { verb, target }: Action) -> String {
    match target {
        Target::Path(path) => format!("{verb} {path}"),
        Target::Resource(it) => {
            let parts = [(" ", it.plural), (".", it.group), ("/", it.subresource), (" ", it.name)];
            let parts = parts.iter().filter(|(_, part)| !part.is_empty());
            parts.fold(verb.to_owned(), |text, (mark, part)| text + mark + part)
        }
    }
}
