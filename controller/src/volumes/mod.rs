//! PersistentVolumes, their claims and their classes.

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

pub(crate) fn bootstrap(_state: &mut State) -> Result<(), Status> {
    Ok(())
}

/// Where a pod's claims let it run.
pub(crate) struct Placement {}

impl Placement {
    pub(crate) fn objection(
        &self,
        _name: &skerry_protocol::NodeName,
        _node: &crate::view::NodeView,
    ) -> Option<&'static str> {
        None
    }
}

/// An error is why the pod can run nowhere.
pub(crate) fn placement(_state: &State, _pod: &Key) -> Result<Placement, String> {
    Ok(Placement {})
}

/// Gives the pod's unbound claims their volumes, on the node that it is being bound to.
pub(crate) fn bind(
    _state: &mut State,
    _pod: &Key,
    _node: &skerry_protocol::NodeName,
) -> Result<(), Status> {
    Ok(())
}
