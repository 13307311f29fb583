//! Connections that a pod's HTTP requests make to the node's proxy, which is how they leave a
//! network that has no other way out.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use skerry_protocol::GrantTarget;

use crate::grant::reserved_prefix;
use crate::route::Route;
use crate::tcp::dial;
use crate::{Grant, NetError, PodNet, TcpStream, Transport, dns, is_virtual};

fn is_public(ip: IpAddr) -> bool {
    let is_private = match ip {
        IpAddr::V4(ip) => ip.is_private() || ip.is_unspecified(),
        IpAddr::V6(ip) => {
            ip.is_unique_local() || ip.is_unspecified() || ip.to_ipv4_mapped().is_some()
        }
    };
    !is_private && !is_virtual(ip) && reserved_prefix(ip).is_none()
}

impl PodNet {
    /// Whether the host is outside the cluster and the LAN, and the pod has a grant for it that no policy
    /// withholds. Nothing is looked up, since behind a proxy that may be impossible.
    pub fn may_ask_proxy_for(&self, host: &str, port: u16) -> bool {
        let lets_out =
            |ip: IpAddr| self.pod.node.table().lets_out(self, (ip, port).into(), Transport::Tcp);
        match Grant::parse_list(&format!("{host}:{port}")).as_deref() {
            Ok([Grant { target: GrantTarget::Host(name), .. }]) => {
                // A name may lead anywhere, and only a rule for everywhere holds this address.
                dns::is_outside(&self.pod, name)
                    && self.pod.egress.allows_name(name, port)
                    && lets_out(Ipv4Addr::UNSPECIFIED.into())
            }
            Ok([Grant { target: GrantTarget::Network { address, .. }, .. }]) => {
                is_public(*address)
                    && self.pod.egress.allows((*address, port).into())
                    && lets_out(*address)
            }
            _ => false,
        }
    }

    /// It takes no grant and no policy, and so must never be the guest's own to write to.
    pub async fn connect_to_proxy(&self, proxy: SocketAddr) -> Result<TcpStream, NetError> {
        dial(self, Route::to_host(self, proxy), (self.ip(), 0).into(), &self.scope.meter).await
    }
}
