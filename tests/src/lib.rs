//! Runs Skerry's real programs, as separate processes, for end-to-end tests and benchmarks.
//!
//! Every [`Cluster`] has a directory and a block of loopback addresses of its own, so clusters run
//! side by side on the same port numbers. Its processes end when it is dropped, and their logs are
//! printed if that happens in a panic.
//!
//! The programs are taken from the build directory as they are. `cargo xtask test` builds them first.

#![allow(
    clippy::expect_used,
    clippy::panic,
    clippy::unwrap_used,
    reason = "a harness reports a failure by panicking, as the test that calls it does"
)]

pub mod http;
pub mod manifest;
pub mod netns;

mod addresses;
mod browser;
mod client;
mod cluster;
mod fake_clock;
mod herd;
mod kubernetes;
mod load;
mod mosquitto;
mod pod;
mod poll;
mod postgres;
mod process;
mod programs;
mod proxy;
mod scratch;
mod small_disk;

pub use browser::Browser;
pub use client::Client;
pub use cluster::{Agent, Cluster};
pub use fake_clock::FakeClock;
pub use herd::{Herd, Tally};
pub use kubernetes::Kubernetes;
pub use load::Load;
pub use mosquitto::Mosquitto;
pub use pod::Pod;
pub use poll::{PATIENCE, ensure, eventually, throughout, within};
pub use postgres::Postgres;
pub use process::{Output, Process, run};
pub use programs::{
    binary, checkout, foreign_guest, found_or_skipped, machine_files, prebuilt_guest, program,
};
pub use proxy::Proxy;
pub use scratch::Scratch;
pub use small_disk::SmallDisk;
