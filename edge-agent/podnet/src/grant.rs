//! Which addresses an egress grant covers.
//!
//! The host's loopback and link-local addresses are covered only by a grant that lies wholly
//! within them, such as `localhost:1883`: never by a wider range, and never through a name.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use skerry_protocol::GrantTarget;
use skerry_protocol::site::Cidr;

use crate::Grant;

pub(crate) fn covers(grant: &Grant, to: SocketAddr) -> bool {
    let range = match grant.target {
        GrantTarget::Network { address, prefix } => Cidr { address, prefix },
        GrantTarget::Host(ref name) if name == "localhost" => {
            Cidr { address: Ipv4Addr::LOCALHOST.into(), prefix: 32 }
        }
        GrantTarget::Host(_) => return false,
    };
    grant.port == to.port()
        && range.contains(to.ip())
        && reserved_prefix(to.ip()).is_none_or(|reserved| range.prefix >= reserved)
}

/// The port, if the grant is for `name`.
pub(crate) fn port_for(grant: &Grant, name: &str) -> Option<u16> {
    matches!(&grant.target, GrantTarget::Host(granted) if granted == name).then_some(grant.port)
}

pub(crate) fn is_for_everywhere(grant: &Grant) -> bool {
    matches!(grant.target, GrantTarget::Network { prefix: 0, .. })
}

/// The prefix length of the loopback or link-local range that holds `ip`. Services there trust
/// whoever can reach them.
pub(crate) fn reserved_prefix(ip: IpAddr) -> Option<u8> {
    match ip {
        IpAddr::V4(ip) if ip.is_loopback() => Some(8),
        IpAddr::V4(ip) if ip.is_link_local() => Some(16),
        IpAddr::V6(ip) if ip.is_loopback() => Some(128),
        IpAddr::V6(ip) if ip.is_unicast_link_local() => Some(10),
        _ => None,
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
            ("[2001:db8::]/32:443", "[2001:db8::1]:443", true),
            ("[2001:db8::]/32:443", "[2001:db9::1]:443", false),
            ("[::]/0:443", "[::1]:443", false),
        ] {
            let parsed = &Grant::parse_list(grant).unwrap()[0];
            assert_eq!(covers(parsed, to.parse().unwrap()), covered, "{grant} and {to}");
        }
    }
}
