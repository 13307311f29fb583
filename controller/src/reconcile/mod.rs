//! The reconcilers. Each reads the current state, has a pure function decide, and writes the result.

pub(crate) mod autoscaler;
pub(crate) mod cron_job;
pub(crate) mod daemon_set;
pub(crate) mod definition;
pub(crate) mod deployment;
pub(crate) mod garbage;
pub(crate) mod images;
pub(crate) mod job;
pub(crate) mod locality;
pub(crate) mod pace;
pub(crate) mod replica_set;
pub(crate) mod stateful_set;
pub(crate) mod waves;

mod configs;
mod history;
mod ownership;
mod pods;
