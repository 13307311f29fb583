//! The sandbox, tested with the prebuilt guests.
#![expect(clippy::unwrap_used, reason = "helpers of tests fail by panicking")]

mod capacity;
mod handlers;
mod hostile;
mod images;
mod lifecycle;
mod limits;
mod mounts;
mod network;
mod rig;
mod sockets;
mod stock;
