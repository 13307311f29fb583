//! The reconcilers. Each reads the current state, has a pure function decide, and writes the result.

pub(crate) mod definition;
pub(crate) mod deployment;
pub(crate) mod garbage;
pub(crate) mod images;
pub(crate) mod replica_set;

mod ownership;

pub(crate) use ownership::disown;
