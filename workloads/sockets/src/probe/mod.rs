//! Calls `wasi:sockets` in and out of turn, and prints one line for each observation.
//!
//! No line holds a port or a size that a host may choose, so two hosts' lines can be compared.
//! On real sockets, packets go only to the guest's own, and no name reaches a resolver.

mod names;
mod states;
mod streams;
mod udp;

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use wasip2::io::streams::StreamError;
use wasip2::sockets::network::{ErrorCode, IpSocketAddress};

use crate::raw::{self, V6, lift, lower, network};

trait Seen {
    fn text(self) -> String;
}

macro_rules! seen {
    ($($type:ty: |$it:pat_param| $text:expr;)*) => {$(
        impl Seen for $type {
            fn text(self) -> String {
                let $it = self;
                $text.to_string()
            }
        }
    )*};
}

seen! {
    (): |()| "ok";
    bool: |it| it;
    u64: |it| it;
    String: |it| it;
    Vec<u8>: |it| format!("\"{}\"", it.escape_ascii());
    ErrorCode: |it| it.name();
    StreamError: |it| if matches!(it, StreamError::Closed) { "closed" } else { "failed" };
}

impl<T: Seen, E: Seen> Seen for Result<T, E> {
    fn text(self) -> String {
        self.map_or_else(E::text, T::text)
    }
}

fn see(what: &str, outcome: impl Seen) {
    println!("{what}: {}", outcome.text());
}

fn at(address: Result<IpSocketAddress, ErrorCode>) -> SocketAddr {
    lift(address.unwrap())
}

/// Addresses that nothing may be sent to, whatever the protocol.
fn nowhere(own: SocketAddr) -> [(&'static str, SocketAddr); 3] {
    [
        ("port zero", own),
        ("the unspecified address", (Ipv4Addr::UNSPECIFIED, 9).into()),
        ("the other family", (Ipv6Addr::LOCALHOST, 9).into()),
    ]
}

pub(crate) fn ipv4(ip: Ipv4Addr) {
    let own = (ip, 0).into();
    states::run(own);
    streams::run(own);
    udp::run(own);
    names::run();
}

pub(crate) fn ipv6() {
    let own = (Ipv6Addr::LOCALHOST, 0).into();
    let mapped = |port| lower((Ipv4Addr::LOCALHOST.to_ipv6_mapped(), port).into());
    let (tcp, udp) = (raw::create_tcp_socket(V6).unwrap(), raw::create_udp_socket(V6).unwrap());
    see("ipv6, family", tcp.address_family() == V6 && udp.address_family() == V6);
    see("ipv6, bind tcp to a mapped address", tcp.start_bind(&network(), mapped(0)));
    see("ipv6, bind udp to a mapped address", udp.start_bind(&network(), mapped(0)));
    see("ipv6, connect to a mapped address", tcp.start_connect(&network(), mapped(9)));
    let (client, server) = streams::pair(own);
    see("ipv6, the server sees", at(server.socket.remote_address()).ip().to_string());
    see("ipv6, write", client.output.blocking_write_and_flush(b"six"));
    see("ipv6, read", streams::read(&server));
    udp::exchange("ipv6", own);
}
