//! Debian's Mosquitto as an outside broker.

use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;

use skerry_tests::{Cluster, Process, Scratch, eventually, program};

pub(crate) const OPEN: &str = "allow_anonymous true";

pub(crate) struct Mosquitto {
    pub(crate) process: Process,
    pub(crate) address: SocketAddr,
}

impl Mosquitto {
    pub(crate) fn start(scratch: &Scratch, address: SocketAddr, settings: &str) -> Option<Self> {
        let listener = format!("listener {} {}", address.port(), address.ip());
        Self::with_listeners(scratch, address, &format!("{listener}\n{settings}"))
    }

    /// One of the listeners in `settings` is at `address`.
    pub(crate) fn with_listeners(
        scratch: &Scratch,
        address: SocketAddr,
        settings: &str,
    ) -> Option<Self> {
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

pub(crate) fn new_scratch() -> (Arc<Scratch>, SocketAddr) {
    let scratch = Arc::<Scratch>::default();
    let address = (scratch.new_address(), 11883).into();
    (scratch, address)
}

pub(crate) fn open_cluster(arguments: &[&str]) -> Option<(Mosquitto, Cluster)> {
    let (scratch, address) = new_scratch();
    let broker = Mosquitto::start(&scratch, address, OPEN)?;
    let url = format!("mqtt://{address}");
    Some((broker, Cluster::start_with(scratch, &[&["--broker", &url], arguments].concat())))
}
