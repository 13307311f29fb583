//! What the agent can learn about the device that it runs on.

use std::fs::read_to_string;
use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use skerry_protocol::{Millicores, Resources};
use skerry_sandbox::Floor;

use crate::RunArgs;

/// Stands in where the system does not say how much memory it has.
const ASSUMED_MEMORY: u64 = 1 << 30;
/// The system and the agent keep a tenth of the memory, within these bounds.
const RESERVE: (u64, u64) = (64 << 20, 512 << 20);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Memory {
    pub(crate) total: u64,
    pub(crate) available: u64,
}

pub(crate) fn memory() -> Option<Memory> {
    parse_meminfo(&read_to_string("/proc/meminfo").ok()?)
}

fn parse_meminfo(text: &str) -> Option<Memory> {
    let field = |name: &str| {
        let line = text.lines().find_map(|line| line.strip_prefix(name))?;
        line.split_whitespace().next()?.parse::<u64>().ok()?.checked_mul(1024)
    };
    Some(Memory { total: field("MemTotal:")?, available: field("MemAvailable:")? })
}

/// The machine's memory, or less where a control group limits the agent.
pub(crate) fn total_memory() -> u64 {
    let groups = read_to_string("/proc/self/cgroup").unwrap_or_default();
    let own = groups.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default();
    let limits = Path::new(own).ancestors().filter_map(|group| {
        let file = Path::new("/sys/fs/cgroup").join(group).join("memory.max");
        read_to_string(file).ok()?.trim().parse::<u64>().ok()
    });
    limits.chain(memory().map(|memory| memory.total)).min().unwrap_or(ASSUMED_MEMORY)
}

/// How many bytes of addresses this process can use.
pub(crate) fn address_space() -> u64 {
    let whole = read_to_string("/proc/self/maps").ok().and_then(|maps| span(&maps));
    let whole = whole.unwrap_or(if cfg!(target_pointer_width = "32") { 2 << 30 } else { 1 << 47 });
    getrlimit(Resource::As).current.map_or(whole, |limit| limit.min(whole))
}

/// The first stack lies a random way below the top. Rounding gives the same answer at every boot.
fn span(maps: &str) -> Option<u64> {
    let stack = maps.lines().find(|line| line.ends_with(" [stack]"))?;
    let top = u64::from_str_radix(stack.split([' ', '-']).nth(1)?, 16).ok()?;
    if top <= 1 << 32 {
        Some(top.next_multiple_of(1 << 30))
    } else {
        top.checked_next_power_of_two()
    }
}

pub(crate) fn floor(args: &RunArgs) -> Floor {
    Floor::plan(address_space(), args.max_containers)
}

/// The capacity, and the part of it that pods may request.
pub(crate) fn resources(args: &RunArgs) -> (Resources, Resources) {
    let cores = std::thread::available_parallelism().map_or(1, usize::from) as u64;
    let capacity = Resources {
        cpu: args.cpu.unwrap_or(Millicores(cores * 1000)),
        memory_bytes: args.memory.unwrap_or_else(total_memory),
        pods: args.pod_limit(),
        containers: floor(args).containers,
    };
    let total = capacity.memory_bytes;
    let reserve = match args.memory {
        Some(_) => 0,
        None => (total / 10).clamp(RESERVE.0, RESERVE.1).min(total / 2),
    };
    (capacity, Resources { memory_bytes: total - reserve, ..capacity })
}

/// The time that all cores together have been busy since boot.
pub(crate) fn busy_time() -> Option<Duration> {
    let text = read_to_string("/proc/stat").ok()?;
    let ticks =
        text.lines().next()?.split_whitespace().skip(1).map_while(|n| n.parse::<u64>().ok());
    // user, nice, system, idle, iowait, irq, softirq
    let busy: u64 = ticks.zip([1, 1, 1, 0, 0, 1, 1]).map(|(ticks, counts)| ticks * counts).sum();
    Some(Duration::from_millis(busy * 1000 / rustix::param::clock_ticks_per_second().max(1)))
}

/// What this process, and the compilers that it has waited for, have had written to storage.
pub(crate) fn bytes_written() -> u64 {
    let text = read_to_string("/proc/self/io").unwrap_or_default();
    text.lines().find_map(|line| line.strip_prefix("write_bytes: ")?.parse().ok()).unwrap_or(0)
}

/// Differs from one boot of the device to the next.
pub(crate) fn boot_id() -> String {
    read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default()
}

pub(crate) fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// The board's own number, where its firmware gives one.
pub(crate) fn serial_number() -> Option<String> {
    let read = |file| read_to_string(file).unwrap_or_default();
    serial(&read("/sys/firmware/devicetree/base/serial-number"), &read("/proc/cpuinfo"))
}

fn serial(device_tree: &str, cpuinfo: &str) -> Option<String> {
    let listed = cpuinfo.lines().find_map(|line| line.strip_prefix("Serial")).unwrap_or_default();
    [device_tree, listed].into_iter().find_map(skerry_protocol::enrol::serial_number)
}

pub(crate) fn kernel() -> String {
    rustix::system::uname().release().to_string_lossy().into_owned()
}

pub(crate) fn os_image() -> String {
    let text = read_to_string("/etc/os-release").unwrap_or_default();
    let name = text.lines().find_map(|line| line.strip_prefix("PRETTY_NAME="));
    name.unwrap_or(std::env::consts::OS).trim_matches(['"', '\'']).to_owned()
}

/// As Kubernetes spells it.
pub(crate) fn architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    }
}

/// The address at which the node's host ports are found. Nothing is sent to learn it.
pub(crate) fn host_address(given: Option<IpAddr>) -> Option<IpAddr> {
    given.filter(|address| !address.is_unspecified()).or_else(|| {
        let read = |file| read_to_string(file).ok();
        local_address(&read("/proc/net/route")?, &read("/proc/net/fib_trie")?).map(IpAddr::V4)
    })
}

/// The local address nearest to the default gateway, which is the one on its network.
fn local_address(routes: &str, trie: &str) -> Option<Ipv4Addr> {
    let gateway = routes.lines().find_map(|line| {
        let mut fields = line.split_whitespace().skip(1);
        let (destination, gateway) = (fields.next()?, fields.next()?);
        let gateway =
            u32::from_str_radix(gateway, 16).ok().filter(|_| destination == "00000000")?;
        Some(Ipv4Addr::from(gateway.to_ne_bytes()))
    });
    trie.lines()
        .zip(trie.lines().skip(1))
        .filter(|(_, next)| next.trim() == "/32 host LOCAL")
        .filter_map(|(line, _)| line.split_whitespace().last()?.parse::<Ipv4Addr>().ok())
        .filter(|address| !address.is_loopback())
        .min_by_key(|address| address.to_bits() ^ gateway.map_or(0, Ipv4Addr::to_bits))
}

/// Each connection from the host takes a descriptor, and the usual soft limit is 1,024.
pub(crate) fn raise_descriptor_limit() {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    // A system that refuses leaves the agent with fewer connections, and otherwise whole.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_meminfo() {
        let text = "MemTotal:  2048 kB\nMemFree: 1 kB\nMemAvailable:   1024 kB\n";
        assert_eq!(parse_meminfo(text), Some(Memory { total: 2 << 20, available: 1 << 20 }));
        assert_eq!(parse_meminfo("MemTotal: many"), None);
    }

    #[test]
    fn the_stack_shows_how_much_address_space_there_is() {
        let rows = [
            ("7ffc1e5d4000", 1 << 47),
            ("7fd8a41000", 1 << 39),
            ("bee0b000", 3 << 30),
            ("ffe35000", 4 << 30),
            ("7ec51000", 2 << 30),
        ];
        for (top, expected) in rows {
            let maps = format!(
                "1000-{top} rw-p 00000000 00:00 0   [stack]\n\
                 ffffffffff600000-ffffffffff601000 --xp 00000000 00:00 0   [vsyscall]\n"
            );
            assert_eq!(span(&maps), Some(expected), "{top}");
        }
    }

    #[test]
    fn the_serial_number_is_from_the_device_tree_or_else_cpuinfo() {
        let cpuinfo = "Hardware\t: BCM2835\nSerial\t\t: 00000000a1b2c3d4\nModel\t: Pi\n";
        assert_eq!(serial("10000000ABCD0123\0", cpuinfo).unwrap(), "10000000abcd0123");
        assert_eq!(serial("", cpuinfo).unwrap(), "a1b2c3d4");
        assert_eq!(serial("", "Serial\t: 0000000000000000\n"), None);
    }

    #[test]
    fn the_address_is_the_one_beside_the_gateway() {
        let gateway = u32::from_ne_bytes([198, 51, 100, 1]);
        let routes = format!("Iface Destination Gateway\neth0 00000000 {gateway:08X}\n");
        let leaf = |address| format!("  |-- {address}\n     /32 host LOCAL\n");
        let trie = ["127.0.0.1", "192.0.2.1", "198.51.100.7"].map(leaf).concat();
        assert_eq!(local_address(&routes, &trie), Some(Ipv4Addr::new(198, 51, 100, 7)));
        assert_eq!(local_address(&routes, &leaf("127.0.0.1")), None);
    }
}
