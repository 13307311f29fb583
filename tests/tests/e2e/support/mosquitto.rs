//! Clusters on an outside broker.

use std::net::SocketAddr;
use std::sync::Arc;

pub(crate) use skerry_tests::Mosquitto;
use skerry_tests::{Cluster, Scratch};

pub(crate) const OPEN: &str = Mosquitto::OPEN;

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
