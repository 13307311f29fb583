//! End-to-end tests: the real programs, as separate processes, driven as a user drives them.

#![allow(
    clippy::expect_used,
    clippy::panic,
    clippy::unwrap_used,
    reason = "the tests' helpers fail by panicking, as the tests do"
)]

mod support;

mod apply;
mod backup;
mod bad_manifests;
mod bad_pods;
mod client;
mod compilation;
mod demo;
mod deployments;
mod examples;
mod field_faults;
mod guests;
mod identity;
mod images;
mod languages;
mod lifecycle;
mod limits;
mod logs;
mod network;
mod outages;
mod outside_broker;
mod plain_door;
mod pod_shape;
mod probes;
mod registry;
mod restarts;
mod scheduling;
mod simulator;
mod volumes;
mod boards;
mod mesh;
mod edge;
mod clients;
mod api;
mod governance;
