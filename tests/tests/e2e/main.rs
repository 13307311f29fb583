//! End-to-end tests: the real programs, as separate processes, driven as a user drives them.

#![allow(
    clippy::expect_used,
    clippy::panic,
    clippy::unwrap_used,
    reason = "the tests' helpers fail by panicking, as the tests do"
)]

mod support;

mod apply;
mod bad_manifests;
mod client;
mod demo;
mod deployments;
mod examples;
mod identity;
mod languages;
mod network;
mod outages;
mod outside_broker;
mod plain_door;
mod restarts;
mod scheduling;
