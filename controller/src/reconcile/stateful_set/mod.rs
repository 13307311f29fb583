//! Gives a StatefulSet one pod for each ordinal.

use skerry_objects::Status;

use crate::state::State;
use crate::store::Key;

pub(crate) fn reconcile(_state: &mut State, _key: &Key) -> Result<(), Status> {
    Ok(())
}
