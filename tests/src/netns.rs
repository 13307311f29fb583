//! A LAN of network namespaces, with no way to the machine's own network.

use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::os::fd::{AsFd, AsRawFd};
use std::process::{Command, Stdio};
use std::sync::Arc;

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::programs::found_or_skipped;
use crate::{Agent, Cluster, ensure, eventually, program, run};

/// The last part of the address of the switch, where the controller runs.
const SWITCH: u8 = 1;

fn address(host: u8) -> Ipv4Addr {
    Ipv4Addr::new(10, 77, 0, host)
}

/// Runs `ip` or `nft` in the namespace of the calling thread, with commands on standard input.
#[track_caller]
fn configure(tool: &str, commands: &str) {
    let flag = if tool == "ip" { "-batch" } else { "-f" };
    run(program(tool).unwrap().args([flag, "-"]), commands).success();
}

/// A network namespace, which lasts as long as this or any process in it.
struct Namespace(File);

impl Namespace {
    const OWN: &str = "/proc/thread-self/ns/net";

    /// `None` without the right to.
    fn new() -> Option<Self> {
        let mut holder = Command::new("unshare");
        let holder = holder.args(["--net", "cat"]).stdin(Stdio::piped()).stderr(Stdio::null());
        let mut holder = holder.spawn().ok()?;
        let theirs = format!("/proc/{}/ns/net", holder.id());
        let namespace = eventually("unshare has made a namespace", || {
            if holder.try_wait().unwrap().is_some() {
                return Ok(None);
            }
            let link = fs::read_link(&theirs).map_err(|error| error.to_string())?;
            ensure(link != fs::read_link(Self::OWN).unwrap(), link)?;
            Ok(Some(Self(File::open(&theirs).unwrap())))
        });
        // This closes its input, which ends it.
        holder.wait().unwrap();
        namespace
    }

    /// Moves the calling thread, and with it the threads and processes that it starts.
    fn enter(&self) -> Visit {
        let home = Visit(File::open(Self::OWN).unwrap());
        move_into_link_name_space(self.0.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
        home
    }
}

/// Moves the thread back when dropped.
struct Visit(File);

impl Drop for Visit {
    fn drop(&mut self) {
        move_into_link_name_space(self.0.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
    }
}

/// Moves the calling thread to a namespace that has only loopback, until the result is dropped.
pub fn loopback_only() -> Option<impl Drop> {
    let visit = program("ip").and_then(|_| Namespace::new())?.enter();
    configure("ip", "link set lo up\n");
    Some(visit)
}

/// [`loopback_only`] for a test, which `None` means to skip.
pub fn apart() -> Option<impl Drop> {
    let visit = loopback_only();
    found_or_skipped(
        "the right to make a network namespace",
        visit.as_ref().map(|_| Namespace::OWN.into()),
    );
    visit
}

/// A switch. While it exists, the thread that made it is in the switch's namespace.
pub struct Lan {
    _visit: Visit,
}

impl Lan {
    /// Namespaces need root. `None` means that the test is to be skipped.
    pub fn enter() -> Option<Self> {
        program("ip").and(program("nft"))?;
        let namespace = Namespace::new();
        let right = namespace.as_ref().map(|_| Namespace::OWN.into());
        found_or_skipped("the right to make a network namespace", right)?;
        let lan = Self { _visit: namespace?.enter() };
        let switch = address(SWITCH);
        configure(
            "ip",
            &format!(
                "link set lo up
                 link add switch type bridge mcast_snooping 0
                 address add {switch}/24 dev switch
                 link set switch up\n"
            ),
        );
        Some(lan)
    }

    pub fn start_cluster(&self) -> Cluster {
        Cluster::start_at(address(SWITCH), Arc::default(), &[])
    }

    /// A controller that listens on whatever addresses the switch has.
    pub fn start_cluster_at_any_address(&self) -> Cluster {
        Cluster::start_at(Ipv4Addr::UNSPECIFIED, Arc::default(), &[])
    }

    /// As DHCP would. Returns the new address.
    pub fn move_switch(&self, host: u8) -> Ipv4Addr {
        set_address("switch", host);
        address(host)
    }

    /// Plugs in a device whose address ends in `host`, and joins its agent. That has no
    /// `--host-address`, as in the field.
    pub fn add_device(&self, cluster: &Cluster, name: &str, host: u8) -> Device {
        let (namespace, token) = (Namespace::new().unwrap(), cluster.token());
        let path = format!("/proc/{}/fd/{}", std::process::id(), namespace.0.as_raw_fd());
        configure(
            "ip",
            &format!(
                "link add port{host} type veth peer name eth0 netns {path}
                 link set port{host} master switch up\n"
            ),
        );
        let visit = namespace.enter();
        configure("ip", "link set lo up\nlink set eth0 up\n");
        set_address("eth0", host);
        let arguments = ["--name", name, "--join", &token];
        let agent = cluster.spawn_agent_at(Ipv4Addr::LOCALHOST, name, &arguments);
        drop(visit);
        Device { agent: cluster.joined(agent), address: address(host), namespace }
    }
}

fn set_address(link: &str, host: u8) {
    configure(
        "ip",
        &format!("address flush dev {link}\naddress add {}/24 dev {link}\n", address(host)),
    );
}

pub struct Device {
    /// Its ports are reached from [`Device::inside`].
    pub agent: Agent,
    pub address: Ipv4Addr,
    namespace: Namespace,
}

impl Device {
    pub fn inside<T>(&self, work: impl FnOnce(&Agent) -> T) -> T {
        let _visit = self.namespace.enter();
        work(&self.agent)
    }

    pub fn restart(&mut self) {
        let _visit = self.namespace.enter();
        self.agent.process.restart();
    }

    /// Does what a new DHCP lease does.
    pub fn move_to(&mut self, host: u8) {
        self.inside(|_| set_address("eth0", host));
        self.address = address(host);
    }

    /// Drops every packet between the two, until [`Device::mend`].
    pub fn cut_from(&self, other: &Self) {
        let other = other.address;
        let rules = format!(
            "table ip cut {{
                 chain inward {{ type filter hook input priority 0; ip saddr {other} drop; }}
                 chain outward {{ type filter hook output priority 0; ip daddr {other} drop; }}
             }}\n"
        );
        self.inside(|_| configure("nft", &rules));
    }

    pub fn mend(&self) {
        self.inside(|_| configure("nft", "delete table ip cut\n"));
    }
}
