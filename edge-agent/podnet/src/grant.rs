//! Egress grants: their text form, and which addresses each covers.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::str::FromStr;

use crate::{dns, is_virtual};

/// Leave to reach one port outside the cluster, by TCP and UDP.
///
/// Written `api.example.com:443`, `192.0.2.7:502`, `192.0.2.0/24:502` or `[2001:db8::/32]:443`.
/// The host's loopback and link-local addresses are covered only by a grant that lies wholly
/// within them, such as `localhost:1883`: never by a wider range, and never through a name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grant {
    hosts: Hosts,
    port: u16,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Hosts {
    Name(String),
    Range { base: IpAddr, prefix: u32 },
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "egress grant {grant:?} {problem}; write HOST:PORT or CIDR:PORT, \
     as in api.example.com:443 or 192.0.2.0/24:502"
)]
pub struct GrantError {
    grant: String,
    problem: &'static str,
}

impl Grant {
    /// Reads grants separated by commas.
    pub fn parse_list(text: &str) -> Result<Vec<Self>, GrantError> {
        text.split(',').map(str::trim).filter(|grant| !grant.is_empty()).map(str::parse).collect()
    }

    pub(crate) fn covers(&self, to: SocketAddr) -> bool {
        let Hosts::Range { base, prefix } = self.hosts else { return false };
        let ((base_bits, width), (to_bits, to_width)) = (bits(base), bits(to.ip()));
        self.port == to.port()
            && width == to_width
            && (base_bits ^ to_bits).leading_zeros() >= prefix
            && reserved_prefix(to.ip()).is_none_or(|reserved| prefix >= reserved)
    }

    /// The port, if this grant is for `name`.
    pub(crate) fn port_for(&self, name: &str) -> Option<u16> {
        matches!(&self.hosts, Hosts::Name(granted) if granted == name).then_some(self.port)
    }

    pub(crate) fn is_for_everywhere(&self) -> bool {
        matches!(self.hosts, Hosts::Range { prefix: 0, .. })
    }
}

/// The address's bits, aligned to the left, and how many there are.
fn bits(ip: IpAddr) -> (u128, u32) {
    match ip {
        IpAddr::V4(ip) => (u128::from(ip.to_bits()) << 96, 32),
        IpAddr::V6(ip) => (ip.to_bits(), 128),
    }
}

/// The prefix length of the loopback or link-local range that holds `ip`. Services there trust
/// whoever can reach them.
pub(crate) fn reserved_prefix(ip: IpAddr) -> Option<u32> {
    match ip {
        IpAddr::V4(ip) if ip.is_loopback() => Some(8),
        IpAddr::V4(ip) if ip.is_link_local() => Some(16),
        IpAddr::V6(ip) if ip.is_loopback() => Some(128),
        IpAddr::V6(ip) if ip.is_unicast_link_local() => Some(10),
        _ => None,
    }
}

impl FromStr for Grant {
    type Err = GrantError;

    fn from_str(text: &str) -> Result<Self, GrantError> {
        let error = |problem| GrantError { grant: text.to_owned(), problem };
        if text.contains("://") {
            return Err(error("is a URL"));
        }
        let (hosts, port) = text.rsplit_once(':').ok_or_else(|| error("has no port"))?;
        let port = port.parse().ok().filter(|&port| port != 0);
        let port = port.ok_or_else(|| error("needs a port from 1 to 65535"))?;
        Ok(Self { hosts: parse_hosts(hosts).map_err(error)?, port })
    }
}

fn parse_hosts(text: &str) -> Result<Hosts, &'static str> {
    let (address, prefix) = text.split_once('/').map_or((text, None), |(a, p)| (a, Some(p)));
    if text.contains(':') && !text.starts_with('[') {
        return Err("needs brackets around an IPv6 address");
    }
    if let Ok(base) = address.trim_matches(['[', ']']).parse::<IpAddr>() {
        let (_, width) = bits(base);
        let prefix = prefix.map_or(Some(width), |text| text.trim_end_matches(']').parse().ok());
        return match prefix.filter(|&prefix| prefix <= width) {
            None => Err("has a bad prefix length"),
            Some(_) if is_virtual(base) => Err("is inside the cluster, which needs no grant"),
            Some(prefix) => Ok(Hosts::Range { base, prefix }),
        };
    }
    match dns::normalize(text) {
        Some(name) if name == "localhost" => {
            Ok(Hosts::Range { base: Ipv4Addr::LOCALHOST.into(), prefix: 32 })
        }
        // All digits is a mistyped address, which some resolvers would read in their own way.
        Some(name) if name.bytes().any(|byte| byte.is_ascii_alphabetic()) => Ok(Hosts::Name(name)),
        _ => Err("has neither a host name nor an address"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_grant_covers_its_range_and_port() {
        for (grant, to, covered) in [
            ("192.0.2.0/24:502", "192.0.2.255:502", true),
            ("192.0.2.0/24:502", "192.0.3.0:502", false),
            ("192.0.2.0/24:502", "192.0.2.1:503", false),
            ("192.0.2.7:502", "192.0.2.7:502", true),
            ("192.0.2.7:502", "192.0.2.6:502", false),
            ("0.0.0.0/0:443", "198.51.100.1:443", true),
            ("0.0.0.0/0:443", "[2001:db8::1]:443", false),
            ("0.0.0.0/0:443", "127.0.0.1:443", false),
            ("0.0.0.0/0:443", "169.254.0.7:443", false),
            ("169.254.0.0/16:443", "169.254.0.7:443", true),
            ("localhost:1883", "127.0.0.1:1883", true),
            ("[2001:db8::/32]:443", "[2001:db8::1]:443", true),
            ("[2001:db8::]/32:443", "[2001:db9::1]:443", false),
            ("[::/0]:443", "[::1]:443", false),
        ] {
            let parsed: Grant = grant.parse().unwrap();
            assert_eq!(parsed.covers(to.parse().unwrap()), covered, "{grant} and {to}");
        }
    }

    #[test]
    fn a_malformed_grant_says_what_is_wrong() {
        for (text, problem) in [
            ("a.example:1, example.com", "\"example.com\" has no port"),
            ("example.com:0", "port from 1"),
            ("example.com:https", "port from 1"),
            ("https://example.com:443", "is a URL"),
            ("192.0.2.0/33:1", "prefix length"),
            ("192.0.2:1", "neither"),
            ("*.example.com:1", "neither"),
            ("2001:db8::1:443", "brackets"),
            ("240.0.0.1:80", "inside the cluster"),
        ] {
            let error = Grant::parse_list(text).unwrap_err().to_string();
            assert!(error.contains(problem), "{text}: {error}");
        }
    }
}
