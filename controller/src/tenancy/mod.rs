//! What a namespace may take: ResourceQuotas and LimitRanges.

use std::time::Duration;

use serde_json::Value;
use skerry_objects::Status;

use crate::state::State;
use crate::store::Key;
use crate::view::{Entry, View};
use crate::work::Queue;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Task {}

#[derive(Default)]
pub(crate) struct Index {}

impl Index {
    /// Takes in every write, after the view has. `uptime` is `None` while loading.
    pub(crate) fn update(
        &mut self,
        _key: &Key,
        _object: Option<&Value>,
        _before: Option<&Entry>,
        _after: Option<&Entry>,
        _uptime: Option<Duration>,
    ) {
    }
}

/// The view already holds the change. `before` is what it replaced.
pub(crate) fn wake(_view: &View, _key: &Key, _before: Option<&Entry>, _queue: &mut Queue) {}

pub(crate) fn perform(_state: &mut State, task: &Task) -> Result<(), Status> {
    match *task {}
}

pub(crate) fn complete(
    _state: &State,
    _key: &Key,
    _object: &mut Value,
    _old: Option<&Value>,
) -> Result<(), Status> {
    Ok(())
}
