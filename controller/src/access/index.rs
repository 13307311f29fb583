//! Roles, bindings and users as memory holds them, so that a check reads no stored object.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::Value;
use skerry_objects::selector::LabelSelector;
use skerry_objects::{Kind, Status};

use super::action::Action;
use super::caller::{Caller, account_user};
use super::rule::Rule;
use super::tokens;
use crate::json::Json;
use crate::store::Key;

#[derive(Default)]
pub(crate) struct Index {
    pub(super) roles: BTreeMap<Key, Role>,
    bindings: BTreeMap<Key, Binding>,
    bound: BTreeMap<Subject, BTreeSet<Key>>,
    /// Each user's groups.
    pub(super) users: BTreeMap<Arc<str>, Vec<String>>,
    /// Secrets that hold a token, and the account that each names.
    pub(super) token_secrets: BTreeMap<Key, Key>,
}

pub(super) struct Role {
    pub rules: Vec<Rule>,
    /// Those of its `aggregationRule`.
    pub selectors: Vec<LabelSelector>,
}

struct Binding {
    role: Key,
    subjects: Vec<Subject>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Subject {
    User(String),
    Group(String),
}

/// The role that a binding names.
pub(super) fn role_of(key: &Key, binding: &Value) -> Key {
    let role = &binding["roleRef"];
    key.sibling(
        if role["kind"] == "Role" { Kind::Role } else { Kind::ClusterRole },
        role["name"].text(),
    )
}

impl Index {
    pub(crate) fn update(&mut self, key: &Key, object: Option<&Value>) {
        match key.kind {
            Kind::Role | Kind::ClusterRole => {
                let role = object.map(|role| {
                    let selectors = role["aggregationRule"]["clusterRoleSelectors"].items().iter();
                    let selectors = selectors.map(LabelSelector::from_value).collect();
                    Role { rules: Rule::all_of(role), selectors }
                });
                set(&mut self.roles, key, role);
            }
            Kind::RoleBinding | Kind::ClusterRoleBinding => self.bind(key, object),
            Kind::User => {
                let groups = object.map(|user| {
                    user["spec"]["groups"].items().iter().map(|it| it.text().to_owned()).collect()
                });
                set(&mut self.users, &key.name, groups);
            }
            Kind::Secret => {
                let account = object.and_then(|secret| tokens::account_of_secret(key, secret));
                set(&mut self.token_secrets, key, account);
            }
            _ => {}
        }
    }

    fn bind(&mut self, key: &Key, binding: Option<&Value>) {
        for subject in self.bindings.remove(key).into_iter().flat_map(|old| old.subjects) {
            if self.bound.get_mut(&subject).is_some_and(|keys| keys.remove(key) && keys.is_empty())
            {
                self.bound.remove(&subject);
            }
        }
        let Some(binding) = binding else { return };
        let subject = |subject: &Value| {
            let name = subject["name"].text();
            match (subject["kind"].text(), subject["namespace"].text()) {
                ("Group", _) => Subject::Group(name.to_owned()),
                ("ServiceAccount", "") => Subject::User(account_user(&key.namespace, name)),
                ("ServiceAccount", namespace) => Subject::User(account_user(namespace, name)),
                _ => Subject::User(name.to_owned()),
            }
        };
        let subjects: Vec<Subject> = binding["subjects"].items().iter().map(subject).collect();
        for subject in &subjects {
            self.bound.entry(subject.clone()).or_default().insert(key.clone());
        }
        self.bindings.insert(key.clone(), Binding { role: role_of(key, binding), subjects });
    }

    /// What the caller holds everywhere, and in the namespace unless that is empty.
    pub(super) fn rules<'a>(
        &'a self,
        caller: &'a Caller,
        namespace: &'a str,
    ) -> impl Iterator<Item = &'a Rule> {
        let groups = caller.groups.iter().cloned().map(Subject::Group);
        let subjects = groups.chain([Subject::User(caller.name.clone())]);
        subjects
            .filter_map(|subject| self.bound.get(&subject))
            .flat_map(move |keys| {
                let everywhere = keys.range(Key::span(Kind::ClusterRoleBinding, ""));
                everywhere.chain(keys.range(Key::span(Kind::RoleBinding, namespace)))
            })
            .filter_map(|key| self.roles.get(&self.bindings.get(key)?.role))
            .flat_map(|role| &role.rules)
    }

    pub(super) fn allows(&self, caller: &Caller, action: &Action) -> bool {
        caller.is_master() || self.rules(caller, action.namespace()).any(|rule| rule.allows(action))
    }

    pub(super) fn demand(&self, caller: &Caller, action: Action) -> Result<(), Status> {
        self.allows(caller, &action).then_some(()).ok_or_else(|| action.refusal(caller))
    }
}

fn set<K: Ord + Clone, V>(map: &mut BTreeMap<K, V>, key: &K, value: Option<V>) {
    match value {
        Some(value) => map.insert(key.clone(), value),
        None => map.remove(key),
    };
}
