//! The settings of `skerry-agent run`.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::path::PathBuf;

use skerry_devices::Offer;
use skerry_io::Detour;
use skerry_protocol::{Millicores, NodeName, enrol};

use crate::link::{Cable, keep_alive};
use crate::upgrade::Launch;

/// The two are where the packages' service has them.
pub const DATA_DIR: &str = "/var/lib/skerry-agent";
const JOIN_FILE: &str = "/etc/skerry/join-token";
const DEFAULT_MAX_PODS: u32 = 110;
/// A node's block of addresses has room for a few more.
const MOST_PODS: u32 = 1000;
/// Just under the five minutes for which most carriers keep an idle connection.
const METERED_SECONDS: &str = "270";
/// An hour already leaves a dead node unnoticed for an hour and a half.
const METERED_RANGE: RangeInclusive<i64> = keep_alive::SHORTEST.as_secs() as i64..=3600;
const PEER_PORT: u16 = 7473;
const INGRESS_PORTS: (u16, u16) = (80, 443);
const JOURNAL_SOCKET: &str = "/run/systemd/journal/socket";

#[derive(Clone, clap::Args)]
pub struct RunArgs {
    /// Where the agent keeps its identity, assignment, images and volumes
    #[arg(long, value_name = "DIR", default_value = DATA_DIR)]
    pub data_dir: PathBuf,
    /// The node's name, fixed when it joins [default: the host name, and the board's serial number after a stock one]
    #[arg(long)]
    pub name: Option<NodeName>,
    /// A token from `skerry token create`. Needed once, and ignored afterwards
    #[arg(long, value_name = "TOKEN")]
    pub join: Option<String>,
    /// Without --join, take the token from this file if it is there
    #[arg(long, value_name = "FILE", default_value = JOIN_FILE)]
    pub join_file: Option<PathBuf>,
    /// A label for the node; may be repeated
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = label)]
    pub labels: Vec<(String, String)>,
    /// The number by which the device was registered ahead of time [default: the board's]
    #[arg(long, value_name = "TEXT")]
    pub serial_number: Option<String>,
    /// Use this broker instead of the one in the token; wss://HOST:PORT is the API's port
    #[arg(long, value_name = "URL")]
    pub broker: Option<String>,
    /// An HTTP proxy for the link and for pods' requests, as http://USER:PASSWORD@HOST:PORT
    #[arg(long, value_name = "URL")]
    pub proxy: Option<String>,
    /// A domain or address that pods reach without the proxy, or * for all; may be repeated
    #[arg(long, value_name = "DOMAIN")]
    pub no_proxy: Vec<String>,
    /// Also trust these CA certificates, as that of a proxy which inspects TLS
    #[arg(long, value_name = "FILE")]
    pub extra_ca: Option<PathBuf>,
    /// Let `skerry node tunnel` reach this port of the device; may be repeated [default: none]
    #[arg(long = "allow-tunnel", value_name = "[IP:]PORT", value_parser = crate::host::tunnel_address)]
    pub allow_tunnels: Vec<SocketAddr>,
    /// Take no new agent from `skerry upgrade`, and run the installed one
    #[arg(long)]
    pub no_upgrades: bool,
    /// Spare a metered link: a long keep-alive (270 s unless given), which shortens if it must
    #[arg(
        long,
        value_name = "SECONDS",
        num_args = 0..=1,
        require_equals = true,
        default_missing_value = METERED_SECONDS,
        value_parser = clap::value_parser!(u16).range(METERED_RANGE)
    )]
    pub metered: Option<u16>,
    /// Where host ports and node ports are opened [default: 0.0.0.0]
    #[arg(long, value_name = "IP")]
    pub host_address: Option<IpAddr>,
    /// The UDP port at which the agents of a site meet; 0 takes any that is free
    #[arg(long, value_name = "PORT", default_value_t = PEER_PORT)]
    pub peer_port: u16,
    /// Serve Ingress routes at this address; 0.0.0.0 for all
    #[arg(long, value_name = "IP")]
    pub ingress_address: Option<IpAddr>,
    /// The port for Ingress routes without TLS
    #[arg(long, value_name = "PORT", default_value_t = INGRESS_PORTS.0)]
    pub ingress_http_port: u16,
    /// The port for Ingress routes with TLS
    #[arg(long, value_name = "PORT", default_value_t = INGRESS_PORTS.1)]
    pub ingress_https_port: u16,
    /// Serve /metrics for Prometheus here, without authentication [default: nowhere]
    #[arg(long, value_name = "ADDR")]
    pub metrics_listen: Option<SocketAddr>,
    /// Let hostPath volumes reach this directory and what is beneath it; may be repeated
    #[arg(long = "allow-path", value_name = "DIR")]
    pub allow_paths: Vec<PathBuf>,
    /// Offer pods a device: NAME=serial:PATH, NAME=gpio:CHIP:LINE or NAME=i2c:BUS:0xADDRESS; may be repeated
    #[arg(long = "device", value_name = "NAME=KIND:PLACE")]
    pub devices: Vec<Offer>,
    /// The most that all pods' undelivered messages take on the disk
    #[arg(long, value_name = "BYTES", value_parser = memory, default_value = "256Mi")]
    pub outbox_size: u64,
    /// Do not have Landlock keep the agent to its data directory and the allowed paths
    #[arg(long)]
    pub unconfined: bool,
    /// The most pods that the node takes [default: 110, or --max-containers if that is more]
    #[arg(long, value_name = "N")]
    pub max_pods: Option<u32>,
    /// The most containers at once. Past what fits the address space at full speed, all run slower [default: what fits]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub max_containers: Option<u32>,
    /// The CPU to offer pods, as 2 or 1500m [default: every core]
    #[arg(long, value_name = "CORES", value_parser = cpu)]
    pub cpu: Option<Millicores>,
    /// The memory to offer pods, as 512Mi [default: the machine's, less a reserve]
    #[arg(long, value_name = "BYTES", value_parser = memory)]
    pub memory: Option<u64>,
    /// Where the output of containers goes, besides a small ring in memory
    #[arg(long, value_enum, value_name = "WHERE", default_value_t)]
    pub pod_logs: PodLogs,
    /// journald's native socket, for --pod-logs journal
    #[arg(long, value_name = "PATH", default_value = JOURNAL_SOCKET, hide_short_help = true)]
    pub journal_socket: PathBuf,
    /// Who compiles images to native code
    #[arg(long, value_enum, value_name = "WHO", default_value_t)]
    pub compile: Compile,
    /// The most memory that compiling one image may take [default: two thirds of the machine's, up to 4Gi]
    #[arg(long, value_name = "BYTES", value_parser = memory)]
    pub compile_memory: Option<u64>,
    /// The file that the settings were read from.
    #[arg(skip)]
    pub settings_file: Option<PathBuf>,
    /// `None` for an agent that cannot be upgraded.
    #[arg(skip)]
    pub launch: Option<Launch>,
    #[arg(skip)]
    pub cable: Cable,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum PodLogs {
    /// Nowhere else, which spares the card
    #[default]
    Memory,
    /// To rotating files under the data directory
    Disk,
    /// To the systemd journal
    Journal,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Compile {
    /// The controller if this device has under 1 GiB of memory, and otherwise the device
    #[default]
    Auto,
    /// This device
    Device,
    /// The controller where it can, and otherwise the device
    Controller,
}

impl RunArgs {
    /// What `run --data-dir DIR` gives, without a look at the environment or at any file.
    pub fn new(data_dir: impl Into<PathBuf>) -> Self {
        Self {
            data_dir: data_dir.into(),
            name: None,
            join: None,
            join_file: None,
            labels: Vec::new(),
            serial_number: None,
            broker: None,
            proxy: None,
            no_proxy: Vec::new(),
            extra_ca: None,
            allow_tunnels: Vec::new(),
            no_upgrades: false,
            cable: Cable::default(),
            metered: None,
            host_address: None,
            peer_port: PEER_PORT,
            ingress_address: None,
            ingress_http_port: INGRESS_PORTS.0,
            ingress_https_port: INGRESS_PORTS.1,
            metrics_listen: None,
            allow_paths: Vec::new(),
            devices: Vec::new(),
            outbox_size: 256 << 20,
            unconfined: false,
            max_pods: None,
            max_containers: None,
            cpu: None,
            memory: None,
            pod_logs: PodLogs::default(),
            journal_socket: JOURNAL_SOCKET.into(),
            compile: Compile::default(),
            compile_memory: None,
            settings_file: None,
            launch: None,
        }
    }

    pub(crate) fn detour(&self) -> Result<Detour, crate::DetourError> {
        crate::detour(self.proxy.as_deref(), self.extra_ca.as_deref())
    }

    /// A device whose file of certificates is lost must still run its pods, and may not need it.
    pub(crate) fn detour_if_any(&self) -> Detour {
        self.detour().or_else(|_| crate::detour(self.proxy.as_deref(), None)).unwrap_or_default()
    }

    pub(crate) fn serial(&self) -> Option<String> {
        self.serial_number
            .as_deref()
            .map_or_else(crate::machine::serial_number, enrol::serial_number)
    }

    pub(crate) fn pod_limit(&self) -> u32 {
        let implied = self.max_containers.unwrap_or(0).clamp(DEFAULT_MAX_PODS, MOST_PODS);
        self.max_pods.unwrap_or(implied)
    }

    pub(crate) fn listen_address(&self) -> IpAddr {
        self.host_address.unwrap_or(Ipv4Addr::UNSPECIFIED.into())
    }
}

fn label(text: &str) -> Result<(String, String), String> {
    let (key, value) = text.split_once('=').ok_or("write it as KEY=VALUE")?;
    let is_word = |word: &str, longest: usize, inner: &[char]| {
        let is_edge = |c: char| c.is_ascii_alphanumeric();
        word.len() <= longest
            && word.starts_with(is_edge)
            && word.ends_with(is_edge)
            && word.chars().all(|c| is_edge(c) || inner.contains(&c))
    };
    let is_name = |word: &str| is_word(word, 63, &['-', '_', '.']);
    let is_prefix = |word: &str| is_word(word, 253, &['-', '.']) && word == word.to_lowercase();
    let is_key = key.split_once('/').map_or(is_name(key), |(p, n)| is_prefix(p) && is_name(n));
    if is_key && (value.is_empty() || is_name(value)) {
        return Ok((key.to_owned(), value.to_owned()));
    }
    Err("a key or value has at most 63 letters, digits, '-', '_' and '.', and begins and ends \
         with a letter or digit; a key may have a prefix, as in example.com/key"
        .to_owned())
}

/// A positive number, followed by one of `units`.
fn amount(text: &str, units: &[(&str, f64)]) -> Option<u64> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let (_, scale) = units.iter().find(|(unit, _)| *unit == &text[number.len()..])?;
    let amount = (number.parse::<f64>().ok()? * scale).round();
    (1.0..1e18).contains(&amount).then_some(amount as u64)
}

fn cpu(text: &str) -> Result<Millicores, &'static str> {
    let millicores = amount(text, &[("", 1e3), ("m", 1.0)]);
    millicores.map(Millicores).ok_or("write cores as 2, 0.5 or 1500m")
}

fn memory(text: &str) -> Result<u64, &'static str> {
    let binary = |power| 1024f64.powi(power);
    let units = [
        ("", 1.0),
        ("k", 1e3),
        ("M", 1e6),
        ("G", 1e9),
        ("T", 1e12),
        ("Ki", binary(1)),
        ("Mi", binary(2)),
        ("Gi", binary(3)),
        ("Ti", binary(4)),
    ];
    // Less is a forgotten unit.
    let bytes = amount(text, &units).filter(|bytes| *bytes >= 1 << 20);
    bytes.ok_or("write at least 1Mi, with a unit as in 512Mi, 2Gi or 500M")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_read_as_in_a_manifest() {
        assert_eq!(["2", "0.5", "1500m"].map(|text| cpu(text).unwrap().0), [2000, 500, 1500]);
        assert_eq!(["64Mi", "1.5Gi"].map(|text| memory(text).unwrap()), [64 << 20, 3 << 29]);
        for bad in ["", "0", "-1", "NaN", "inf", "64MB", "1e30", "é"] {
            assert!(cpu(bad).is_err() && memory(bad).is_err(), "{bad}");
        }
        assert!(memory("512").is_err());
    }

    #[test]
    fn labels_follow_kubernetes() {
        for good in ["a=b", "a=", "topology.kubernetes.io/zone=Shed_1"] {
            assert!(label(good).is_ok(), "{good}");
        }
        for bad in ["a", "=b", "a=b c", "a=b,c=d", "A.com/k=v", "a/b/c=d", "a=-b"] {
            assert!(label(bad).is_err(), "{bad}");
        }
    }
}
