//! The workload controllers, the scheduler and what bounds them.

mod autoscaling;
mod batch;
mod daemons;
mod maintenance;
mod rollouts;
mod stateful;
mod tenancy;
