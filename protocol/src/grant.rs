//! Egress grants: what a pod may reach outside the cluster.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

/// Each is checked on every outgoing connection, and sent with the pod.
const MAX_GRANTS: usize = 256;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub target: GrantTarget,
    pub port: u16,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum GrantTarget {
    /// In lower case, without a final dot.
    Host(String),
    Network {
        address: IpAddr,
        prefix: u8,
    },
}

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
#[error("{entry:?} {problem}; write grants as \"api.example.com:443, 192.0.2.0/24:502\"")]
pub struct GrantError {
    entry: String,
    problem: &'static str,
}

impl Grant {
    /// Reads the annotation `skerry.dev/egress`.
    pub fn parse_list(text: &str) -> Result<Vec<Self>, GrantError> {
        let entries = text.split([',', '\n']).map(str::trim).filter(|entry| !entry.is_empty());
        entries
            .enumerate()
            .map(|(index, entry)| {
                let grant = if index < MAX_GRANTS {
                    Self::parse(entry)
                } else {
                    Err("is past the limit of 256 grants")
                };
                grant.map_err(|problem| GrantError {
                    entry: entry.chars().take(80).collect(),
                    problem,
                })
            })
            .collect()
    }

    fn parse(entry: &str) -> Result<Self, &'static str> {
        if entry.contains("://") {
            return Err("is a URL");
        }
        let (target, port) = entry.rsplit_once(':').ok_or("has no port")?;
        let port =
            port.parse().ok().filter(|port| *port != 0).ok_or("needs a port from 1 to 65535")?;
        let (host, prefix) =
            target.split_once('/').map_or((target, None), |(host, prefix)| (host, Some(prefix)));
        let bracketed = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
        let address = match bracketed {
            Some(inner) => inner.parse().map(IpAddr::V6),
            None => host.parse().map(IpAddr::V4),
        };
        let target = match (address, prefix) {
            (Ok(address), prefix) => {
                let bits = if address.is_ipv4() { 32 } else { 128 };
                let prefix =
                    prefix.map_or(Ok(bits), str::parse).ok().filter(|prefix| *prefix <= bits);
                GrantTarget::Network { address, prefix: prefix.ok_or("has a bad prefix length")? }
            }
            (Err(_), None) => {
                GrantTarget::Host(host_name(host).ok_or("is neither a host name nor an address")?)
            }
            (Err(_), Some(_)) => return Err("has a bad address"),
        };
        Ok(Self { target, port })
    }
}

fn host_name(text: &str) -> Option<String> {
    let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-' || b == b'_')
    };
    // A name that ends in digits is a mistyped address.
    let is_number =
        name.rsplit('.').next().is_some_and(|last| last.bytes().all(|b| b.is_ascii_digit()));
    (name.len() <= 253 && name.split('.').all(is_label) && !is_number).then_some(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_hosts_addresses_and_networks() {
        let network = |address: &str, prefix, port| Grant {
            target: GrantTarget::Network { address: address.parse().unwrap(), prefix },
            port,
        };
        assert_eq!(
            Grant::parse_list(
                "API.example.com.:443, 192.0.2.0/24:502,\n127.0.0.1:80, [2001:db8::]/32:53,"
            ),
            Ok(vec![
                Grant { target: GrantTarget::Host("api.example.com".into()), port: 443 },
                network("192.0.2.0", 24, 502),
                network("127.0.0.1", 32, 80),
                network("2001:db8::", 32, 53),
            ])
        );
    }

    #[test]
    fn names_what_is_wrong() {
        for (text, problem) in [
            ("example.com", "has no port"),
            ("example.com:0", "needs a port from 1 to 65535"),
            ("https://example.com:443", "is a URL"),
            ("192.0.2.0/33:1", "has a bad prefix length"),
            ("192.0.2.300:1", "is neither a host name nor an address"),
            ("*.example.com:443", "is neither a host name nor an address"),
            ("example.com/8:1", "has a bad address"),
        ] {
            assert_eq!(Grant::parse_list(text).unwrap_err().problem, problem, "{text}");
        }
    }
}
