use std::net::IpAddr;

use wasip2::sockets::ip_name_lookup::resolve_addresses;
use wasip2::sockets::network::{ErrorCode, IpAddress};

use super::see;
use crate::raw::{network, wait};

fn resolve(name: &str) -> Result<Vec<IpAddr>, ErrorCode> {
    let answers = resolve_addresses(&network(), name)?;
    wait(answers.subscribe());
    let mut found = Vec::new();
    while let Some(address) = answers.resolve_next_address()? {
        found.push(match address {
            IpAddress::Ipv4(ip) => <[u8; 4]>::from(ip).into(),
            IpAddress::Ipv6(ip) => <[u16; 8]>::from(ip).into(),
        });
    }
    answers.resolve_next_address().map(|again| assert!(again.is_none()))?;
    Ok(found)
}

pub(super) fn run() {
    let literals = ["192.0.2.1", "127.1", "::1", "[::1]", "::ffff:192.0.2.1", "１９２.0.2.1"];
    let invalid = ["", "a b", "a/b", "localhost:80", "[::1]:80", "[a]", "a\0"];
    for name in literals.into_iter().chain(invalid) {
        let list =
            |found: Vec<IpAddr>| found.iter().map(|ip| format!("<{ip}>")).collect::<String>();
        see(&format!("look up '{}'", name.replace('\0', "NUL")), resolve(name).map(list));
    }
    // A host may add `::1`.
    for name in ["localhost", "LocalHost", "ｌocalhost"] {
        let is_loopback = resolve(name).map(|found| found.contains(&[127, 0, 0, 1].into()));
        see(&format!("look up '{name}', is 127.0.0.1"), is_loopback);
    }
}
