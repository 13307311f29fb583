//! Who may do what: users, service accounts, and Kubernetes' roles and bindings.
//!
//! [`gate`] checks each request by its path, at every door. [`writes`] checks each object that is
//! stored. Both decide from the [`Index`].

mod action;
mod caller;
mod gate;
mod index;
mod logins;
mod reviews;
mod rule;
mod tokens;
pub(crate) mod topics;
mod upkeep;
mod writes;

pub(crate) use self::action::{Action, Target, is_forbidden};
pub(crate) use self::caller::Caller;
pub(crate) use self::gate::Proof;
#[cfg(test)]
pub(crate) use self::gate::authorize;
pub(crate) use self::index::Index;
pub(crate) use self::logins::{LINK_LASTS, LOGINS_PATH, Logins};
pub(crate) use self::reviews::Question;
pub(crate) use self::upkeep::{bootstrap, follow_keys, reconcile, wake};
pub(crate) use self::writes::{may_apply, may_store};
