//! End-to-end tests: the real programs, as separate processes, driven as a user drives them.

#![allow(
    clippy::expect_used,
    clippy::panic,
    clippy::unwrap_used,
    reason = "the tests' helpers fail by panicking, as the tests do"
)]

mod support;

mod api;
mod apply;
mod autonomy;
mod availability;
mod backup;
mod bad_manifests;
mod bad_pods;
mod boards;
mod client;
mod clients;
mod compilation;
mod controllers;
mod dashboard;
mod demo;
mod deployments;
mod edge;
mod examples;
mod field_faults;
mod governance;
mod guests;
mod guides;
mod identity;
mod images;
mod languages;
mod lifecycle;
mod limits;
mod logs;
mod mesh;
mod network;
mod operations;
mod outages;
mod outside_broker;
mod plain_door;
mod pod_shape;
mod probes;
mod registry;
mod restarts;
mod scheduling;
mod security;
mod sensing;
mod simulator;
mod volumes;
