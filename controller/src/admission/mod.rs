//! The last word on a write.

#![allow(dead_code, reason = "the API is about to call it")]

use serde_json::Value;
use skerry_objects::Status;

use crate::access::{self, Caller};
use crate::state::State;
use crate::store::Key;

/// A valid change to one object, about to be stored.
pub(crate) struct Write<'a> {
    pub key: &'a Key,
    pub subresource: &'a str,
    /// `None` when it is created.
    pub old: Option<&'a Value>,
    /// `None` when it is deleted.
    pub new: Option<&'a Value>,
    pub dry_run: bool,
}

/// Returns warnings.
pub(crate) fn review(state: &State, caller: &Caller, write: &Write) -> Result<Vec<String>, Status> {
    access::may_apply(state, caller, write.key).map(|()| Vec::new())
}
