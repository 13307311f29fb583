//! Finds a peer that is no longer where the controller last saw it. An answer is only a hint: the
//! handshake shows who is there.

use std::net::SocketAddr;

use mdns_sd::{IfKind, Result, ServiceDaemon, ServiceEvent, ServiceInfo};
use skerry_protocol::Digest;

/// Hex digits of a certificate's digest that name a node. A DNS label holds under 64.
const NAME_DIGITS: usize = 32;

fn name(certificate: Digest) -> String {
    certificate.hex().chars().take(NAME_DIGITS).collect()
}

/// Each node has a subtype of its own, so that a question gets one answer and not the site's.
fn subtype(certificate: Digest) -> String {
    format!("_{}._sub._skerry._udp.local.", name(certificate))
}

/// It runs a thread.
pub(super) struct Mdns(ServiceDaemon);

impl Mdns {
    /// Announces this node, and answers for it. An unspecified address stands for all that the
    /// device has, now and later.
    pub(super) fn start(own: Digest, address: SocketAddr) -> Result<Self> {
        let (mdns, ip) = (Self(ServiceDaemon::new()?), address.ip());
        let wanted = match ip {
            _ if !ip.is_unspecified() => IfKind::Addr(ip),
            _ if ip.is_ipv4() => IfKind::IPv4,
            _ => IfKind::IPv6,
        };
        mdns.0.disable_interface(IfKind::All)?;
        mdns.0.enable_interface(wanted)?;
        mdns.0.disable_interface(vec![IfKind::LoopbackV4, IfKind::LoopbackV6])?;
        mdns.announce(own, address)?;
        Ok(mdns)
    }

    pub(super) fn announce(&self, own: Digest, address: SocketAddr) -> Result<()> {
        let (ip, name) = (address.ip(), name(own));
        let (host, known) = (format!("skerry-{name}.local."), [ip]);
        let known = if ip.is_unspecified() { &[][..] } else { &known[..] };
        let mut service =
            ServiceInfo::new(&subtype(own), &name, &host, known, address.port(), None)?;
        // No other device has this certificate.
        service.set_requires_probe(false);
        self.0.register(if known.is_empty() { service.enable_addr_auto() } else { service })
    }

    pub(super) fn stop(&self) {
        let _ = self.0.shutdown();
    }

    /// Asks ever more seldom, and listens for announcements, until it is dropped.
    pub(super) async fn seek(&self, certificate: Digest, found: impl Fn(SocketAddr)) {
        let search = Search(self, subtype(certificate));
        let Ok(events) = self.0.browse(&search.1) else { return };
        while let Ok(event) = events.recv_async().await {
            let ServiceEvent::ServiceResolved(service) = event else { continue };
            let ips = service.addresses.iter().map(|ip| ip.to_ip_addr());
            ips.filter(|ip| !ip.is_loopback()).for_each(|ip| found((ip, service.port).into()));
        }
    }
}

impl Drop for Mdns {
    fn drop(&mut self) {
        self.stop();
    }
}

struct Search<'a>(&'a Mdns, String);

impl Drop for Search<'_> {
    fn drop(&mut self) {
        let _ = self.0.0.stop_browse(&self.1);
    }
}
