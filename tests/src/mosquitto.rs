//! Debian's Mosquitto as an outside broker.

use std::net::{SocketAddr, TcpStream};

use crate::{Process, Scratch, eventually, program};

pub struct Mosquitto {
    pub process: Process,
    pub address: SocketAddr,
}

impl Mosquitto {
    pub const OPEN: &str = "allow_anonymous true";
    /// As in `manifests/mosquitto`.
    pub const ROOMY: &str =
        "max_queued_messages 32768\nmax_inflight_messages 64\nset_tcp_nodelay true";

    pub fn start(scratch: &Scratch, address: SocketAddr, settings: &str) -> Option<Self> {
        let listener = format!("listener {} {}", address.port(), address.ip());
        Self::with_listeners(scratch, address, &format!("{listener}\n{settings}"))
    }

    /// One of the listeners in `settings` is at `address`.
    pub fn with_listeners(scratch: &Scratch, address: SocketAddr, settings: &str) -> Option<Self> {
        let mut command = program("mosquitto")?;
        // Started by root, it would become a user who cannot read the scratch directory.
        let settings = format!("user root\n{settings}\n");
        command
            .arg("-c")
            .arg(scratch.write("mosquitto.conf", settings))
            .current_dir(scratch.path(""));
        let process = scratch.spawn("mosquitto", command);
        eventually("Mosquitto listens", || {
            TcpStream::connect(address).map_err(|error| error.to_string())
        });
        Some(Self { process, address })
    }
}
