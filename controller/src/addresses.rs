//! Where devices, users and the controller itself find the embedded broker. The HTTPS door is
//! found by the same rules.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use skerry_io::{BrokerUrl, UrlError};

/// Interfaces that lead to containers and virtual machines on this host, not to devices.
const VIRTUAL_INTERFACES: [&str; 6] = ["docker", "br-", "veth", "virbr", "cni", "podman"];

pub(crate) struct Addresses {
    /// From this machine.
    pub local: BrokerUrl,
    /// For `admin.conf`. Loopback unless the operator says otherwise, since that survives DHCP.
    pub users: BrokerUrl,
    /// For join tokens.
    pub devices: BrokerUrl,
    /// For the broker's certificate, which other MQTT clients check against what they dialled.
    pub names: Vec<String>,
}

impl Addresses {
    pub(crate) fn of(listening: SocketAddr, advertise: Option<&str>) -> Result<Self, UrlError> {
        let url = |ip: IpAddr| {
            format!("mqtts://{}", SocketAddr::new(ip, listening.port())).parse::<BrokerUrl>()
        };
        let lan_address_or = |loopback: IpAddr| {
            lan_address().unwrap_or_else(|| {
                if advertise.is_none() {
                    tracing::warn!(
                        "this machine has no LAN address yet, so {listening} goes by loopback; \
                         set --advertise for other machines to reach it"
                    );
                }
                loopback
            })
        };
        let (local, outward) = match listening.ip() {
            ip if !ip.is_unspecified() => (ip, ip),
            IpAddr::V4(_) => {
                (Ipv4Addr::LOCALHOST.into(), lan_address_or(Ipv4Addr::LOCALHOST.into()))
            }
            IpAddr::V6(_) => {
                (Ipv6Addr::LOCALHOST.into(), lan_address_or(Ipv6Addr::LOCALHOST.into()))
            }
        };
        let advertised = advertise.map(|text| match (text.parse(), text.rsplit_once(':')) {
            (Ok(ip), _) => url(ip),
            (_, Some((_, port))) if !port.ends_with(']') => {
                format!("mqtts://{}", text.trim_start_matches("mqtts://")).parse()
            }
            _ => format!("mqtts://{text}:{}", listening.port()).parse(),
        });
        let advertised = advertised.transpose()?;
        let mut names = vec![
            "localhost".to_owned(),
            Ipv4Addr::LOCALHOST.to_string(),
            local.to_string(),
            outward.to_string(),
        ];
        names.extend(advertised.iter().map(|url| url.host.trim_matches(['[', ']']).to_owned()));
        names.sort();
        names.dedup();
        let (local, outward) = (url(local)?, url(outward)?);
        Ok(Self {
            users: advertised.clone().unwrap_or(local.clone()),
            devices: advertised.unwrap_or(outward),
            local,
            names,
        })
    }
}

fn lan_address() -> Option<IpAddr> {
    let interfaces = if_addrs::get_if_addrs().ok()?.into_iter();
    let mut real = interfaces.filter(|it| {
        !it.is_loopback()
            && !it.is_link_local()
            && !VIRTUAL_INTERFACES.iter().any(|kind| it.name.starts_with(kind))
    });
    real.find(|it| it.ip().is_ipv4()).map(|it| it.ip())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_advertised_host_takes_the_listening_port_unless_it_has_one() {
        for (advertise, expected) in [
            (None, "mqtts://127.0.0.9:1234"),
            (Some("fleet.example"), "mqtts://fleet.example:1234"),
            (Some("fleet.example:443"), "mqtts://fleet.example:443"),
            (Some("2001:db8::1"), "mqtts://[2001:db8::1]:1234"),
            (Some("[2001:db8::1]"), "mqtts://[2001:db8::1]:1234"),
        ] {
            let addresses = Addresses::of("127.0.0.9:1234".parse().unwrap(), advertise).unwrap();
            assert_eq!(addresses.devices.to_string(), expected);
            assert_eq!(addresses.local.to_string(), "mqtts://127.0.0.9:1234");
        }
        assert!(
            Addresses::of("127.0.0.9:1".parse().unwrap(), Some("https://fleet.example")).is_err()
        );
    }
}
