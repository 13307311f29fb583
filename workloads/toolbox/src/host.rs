//! The commands that call WASI 0.2 directly, where `std` would hide what happens.

use std::io::{self, Write};
use std::mem::forget;

use wasip2::clocks::monotonic_clock::subscribe_duration;
use wasip2::http::types::Fields;
use wasip2::random::random::get_random_bytes;
use wasip2::sockets::instance_network::instance_network;
use wasip2::sockets::network::{ErrorCode, IpAddressFamily, IpSocketAddress, Ipv4SocketAddress};
use wasip2::sockets::tcp::ShutdownType;
use wasip2::sockets::tcp_create_socket::create_tcp_socket;

use crate::parse;

/// Returns whether `words` was one of these commands.
pub(crate) fn command(words: &[&str], out: &mut dyn Write) -> io::Result<bool> {
    match *words {
        ["handles", count] => (0..parse(count)?).for_each(|_: u32| forget(subscribe_duration(1))),
        ["headers", count] => {
            let header = [("filler".to_owned(), vec![b'x'; 32 << 10])];
            (0..parse(count)?).for_each(|_: u32| forget(Fields::from_list(&header)));
        }
        ["random", bytes] => writeln!(out, "{}", get_random_bytes(parse(bytes)?).len())?,
        ["socket-states"] => {
            for (call, outcome) in socket_states().map_err(io::Error::other)? {
                writeln!(out, "{call}: {}", outcome.map_or("ok", |error| error.name()))?;
            }
        }
        _ => return Ok(false),
    }
    Ok(true)
}

fn socket_states() -> Result<Vec<(&'static str, Option<ErrorCode>)>, ErrorCode> {
    let net = instance_network();
    let at = |address, port| IpSocketAddress::Ipv4(Ipv4SocketAddress { address, port });
    let loopback = |port| at((127, 0, 0, 1), port);
    let socket = || create_tcp_socket(IpAddressFamily::Ipv4);
    let (server, rival, client) = (socket()?, socket()?, socket()?);
    let mut seen = vec![
        ("address while unbound", server.local_address().err()),
        ("listen while unbound", server.start_listen().err()),
        ("finish a bind never started", server.finish_bind().err()),
        ("bind to a foreign address", server.start_bind(&net, at((192, 0, 2, 1), 0)).err()),
        ("bind to multicast", server.start_bind(&net, at((224, 0, 0, 1), 0)).err()),
        ("bind", server.start_bind(&net, loopback(0)).err()),
        ("listen during bind", server.start_listen().err()),
        ("finish bind", server.finish_bind().err()),
        ("bind again", server.start_bind(&net, loopback(0)).err()),
        ("accept before listen", server.accept().err()),
        ("hop limit of zero", server.set_hop_limit(0).err()),
        ("listen", server.start_listen().and_then(|()| server.finish_listen()).err()),
        ("accept with nobody there", server.accept().err()),
        ("connect to port zero", socket()?.start_connect(&net, loopback(0)).err()),
        ("shutdown while unconnected", client.shutdown(ShutdownType::Both).err()),
    ];
    let address = server.local_address()?;
    seen.push(("bind to a taken port", rival.start_bind(&net, address).err()));
    client.start_connect(&net, address)?;
    client.subscribe().block();
    seen.push(("finish connect", client.finish_connect().err()));
    seen.push(("connect again", client.start_connect(&net, address).err()));
    server.subscribe().block();
    // A socket must outlive its streams, but a tuple drops its first part first.
    seen.push(("accept", server.accept().map(forget).err()));
    drop(server);
    rival.start_connect(&net, address)?;
    rival.subscribe().block();
    seen.push(("connect to a closed port", rival.finish_connect().err()));
    seen.push(("connect after a failure", rival.start_connect(&net, address).err()));
    Ok(seen)
}
