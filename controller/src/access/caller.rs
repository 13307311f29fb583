//! Whom a request speaks for.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::tokens::Claims;
use crate::json::Json;

/// The user of `admin.conf`.
pub(super) const ADMIN: &str = "admin";
/// Its members pass every check, so no mistake in a binding can lock the operator out.
pub(super) const MASTERS: &str = "system:masters";
pub(super) const AUTHENTICATED: &str = "system:authenticated";
const ACCOUNT_PREFIX: &str = "system:serviceaccount:";

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Caller {
    pub name: String,
    pub uid: String,
    pub groups: Vec<String>,
    pub extra: BTreeMap<String, Vec<String>>,
    /// `None` for one that nothing can revoke.
    pub(super) basis: Option<Basis>,
}

/// What a caller stands on. It is looked at again for each check, since a connection may last.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Basis {
    /// The User object with the caller's name and uid.
    User,
    Token(Arc<Claims>),
}

impl Caller {
    pub(crate) fn admin() -> Self {
        Self::user(ADMIN, "", [MASTERS.to_owned()])
    }

    /// One of the controller's own loops, under the name that policies written for Kubernetes know.
    pub(crate) fn controller(name: &str) -> Self {
        Self::account("kube-system", name, "")
    }

    pub(super) fn user(name: &str, uid: &str, groups: impl IntoIterator<Item = String>) -> Self {
        let mut groups = Vec::from_iter(groups);
        if !groups.iter().any(|group| group == AUTHENTICATED) {
            groups.push(AUTHENTICATED.to_owned());
        }
        Self { name: name.to_owned(), uid: uid.to_owned(), groups, ..Self::default() }
    }

    pub(super) fn account(namespace: &str, name: &str, uid: &str) -> Self {
        let groups =
            ["system:serviceaccounts".to_owned(), format!("system:serviceaccounts:{namespace}")];
        Self::user(&account_user(namespace, name), uid, groups)
    }

    pub(crate) fn is_master(&self) -> bool {
        self.groups.iter().any(|group| group == MASTERS)
    }

    /// Kubernetes' `UserInfo`.
    pub(crate) fn to_json(&self) -> Value {
        let mut info = json!({ "username": self.name, "groups": self.groups });
        info.set("uid", (!self.uid.is_empty()).then_some(&*self.uid).into());
        info.set("extra", json!(self.extra));
        info
    }
}

pub(super) fn account_user(namespace: &str, name: &str) -> String {
    format!("{ACCOUNT_PREFIX}{namespace}:{name}")
}

/// The namespace and name, if the user is a service account.
pub(super) fn account_of(user: &str) -> Option<(&str, &str)> {
    let (namespace, name) = user.strip_prefix(ACCOUNT_PREFIX)?.split_once(':')?;
    (!namespace.is_empty() && !name.is_empty() && !name.contains(':')).then_some((namespace, name))
}
