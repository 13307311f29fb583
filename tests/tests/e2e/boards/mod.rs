//! Packages, the installer, and agents on other processors.

mod address_space;
mod card;
mod emulated;
mod joining;
mod packages;

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::process::Command;

use skerry_tests::{Cluster, Process, binary, found_or_skipped};

/// Something that `cargo xtask boards` makes. `None` means that the test is to be skipped.
fn cross_built(name: &str) -> Option<PathBuf> {
    let path = binary("skerry-agent").ancestors().nth(2)?.join("cross").join(name);
    found_or_skipped(&format!("target/cross/{name}"), path.exists().then_some(path))
}

/// Starts a node that joins by itself. `agent` is a command that ends in the agent's program.
fn start(cluster: &Cluster, agent: Command, name: &str, flags: &[&str]) -> (Process, Ipv4Addr) {
    let (mut command, address) = (cluster.scratch.isolate(agent), cluster.scratch.new_address());
    command.args(["run", "--data-dir", name, "--name", name, "--join", &cluster.token()]);
    command.args(["--host-address", &address.to_string()]).args(flags);
    (cluster.scratch.spawn(name, command), address)
}
