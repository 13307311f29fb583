//! Every call of a TCP socket, in every state.

use std::mem::forget;
use std::net::SocketAddr;

use wasip2::sockets::tcp::{ShutdownType, TcpSocket};

use super::{Seen, at, nowhere, see};
use crate::raw::{self, V4, create_tcp_socket, lower, network, wait};

/// Each state, by the steps that lead to it.
const STATES: [(&str, &[&str]); 9] = [
    ("unbound", &[]),
    ("binding", &["start-bind"]),
    ("bound", &["start-bind", "finish-bind"]),
    ("about to listen", &["start-bind", "finish-bind", "start-listen"]),
    ("listening", &["start-bind", "finish-bind", "start-listen", "finish-listen"]),
    ("connecting", &["start-connect", "wait"]),
    ("connected", &["start-connect", "wait", "finish-connect"]),
    ("being refused", &["dial-closed", "wait"]),
    ("closed", &["dial-closed", "wait", "finish-connect"]),
];
const CALLS: [&str; 14] = [
    "start-bind",
    "finish-bind",
    "start-listen",
    "finish-listen",
    "start-connect",
    "finish-connect",
    "accept",
    "local-address",
    "remote-address",
    "is-listening",
    "set-listen-backlog-size",
    "hop-limit",
    "shutdown",
    "ready",
];

pub(super) fn run(own: SocketAddr) {
    matrix(own);
    addresses(own);
    options(own);
}

fn matrix(own: SocketAddr) {
    let (open, closed) = (raw::listen(own).unwrap(), raw::bind(own).unwrap());
    let call = |socket: &TcpSocket, name| match name {
        "start-bind" => socket.start_bind(&network(), lower(own)).text(),
        "finish-bind" => socket.finish_bind().text(),
        "start-listen" => socket.start_listen().text(),
        "finish-listen" => socket.finish_listen().text(),
        "start-connect" => socket.start_connect(&network(), open.local_address().unwrap()).text(),
        "dial-closed" => socket.start_connect(&network(), closed.local_address().unwrap()).text(),
        "finish-connect" => socket.finish_connect().map(drop).text(),
        "accept" => socket.accept().map(forget).text(),
        "local-address" => socket.local_address().map(drop).text(),
        "remote-address" => socket.remote_address().map(drop).text(),
        "is-listening" => socket.is_listening().text(),
        "set-listen-backlog-size" => socket.set_listen_backlog_size(8).text(),
        "hop-limit" => socket.hop_limit().map(drop).text(),
        "shutdown" => socket.shutdown(ShutdownType::Both).text(),
        "ready" => socket.subscribe().ready().text(),
        _ => wait(socket.subscribe()).text(),
    };
    for (state, steps) in STATES {
        for name in CALLS {
            let socket = create_tcp_socket(V4).unwrap();
            steps.iter().for_each(|step| drop(call(&socket, step)));
            see(&format!("tcp {state}, {name}"), call(&socket, name));
        }
    }
}

fn addresses(own: SocketAddr) {
    let socket = create_tcp_socket(V4).unwrap();
    for (what, address) in [
        ("a foreign address", "192.0.2.1:0"),
        ("multicast", "224.0.0.1:0"),
        ("broadcast", "255.255.255.255:0"),
        ("the other family", "[::1]:0"),
    ] {
        let address = lower(crate::parse(address));
        see(&format!("tcp bind to {what}"), socket.start_bind(&network(), address));
    }
    see("tcp bind after failed ones", socket.start_bind(&network(), lower(own)));
    socket.finish_bind().unwrap();
    let bound = at(socket.local_address());
    see("tcp bind picks a port", bound.ip() == own.ip() && bound.port() != 0);
    see("tcp bind to a port that is bound but idle", raw::bind(bound).map(drop));

    let listener = raw::listen(own).unwrap();
    let address = at(listener.local_address());
    see("tcp bind to a port that listens", raw::bind(address).map(drop));
    let multicast = ("multicast", ([224, 0, 0, 1], 9).into());
    for (what, to) in nowhere(own).into_iter().chain([multicast]) {
        let socket = create_tcp_socket(V4).unwrap();
        see(&format!("tcp connect to {what}"), socket.start_connect(&network(), lower(to)));
        see(
            &format!("tcp bind after connecting to {what}"),
            socket.start_bind(&network(), lower(own)),
        );
    }

    let client = raw::connect(socket, address).unwrap();
    see("tcp listener is ready for a caller", wait(listener.subscribe()));
    let server = raw::accept(&listener).unwrap();
    see("tcp client keeps its bound address", at(client.socket.local_address()) == bound);
    see("tcp client sees the server", at(client.socket.remote_address()) == address);
    see("tcp server sees the client", at(server.socket.remote_address()) == bound);
    see("tcp server sees its own address", at(server.socket.local_address()) == address);

    let unbound = create_tcp_socket(V4).unwrap();
    unbound.start_connect(&network(), lower(address)).unwrap();
    wait(unbound.subscribe());
    drop(unbound.finish_connect());
    let picked = at(unbound.local_address());
    see("tcp connect picks an address", !picked.ip().is_unspecified() && picked.port() != 0);
    drop(listener);
    see("tcp listen again beside an open connection", raw::listen(address).map(drop));
}

fn options(own: SocketAddr) {
    type Get = fn(&TcpSocket) -> String;
    type Set = fn(&TcpSocket, u64) -> String;
    const SECOND: u64 = 1_000_000_000;
    #[rustfmt::skip]
    let options: [(&str, u64, Get, Set); 6] = [
        ("idle time", 90 * SECOND, |s| s.keep_alive_idle_time().text(), |s, n| s.set_keep_alive_idle_time(n).text()),
        ("interval", 9 * SECOND, |s| s.keep_alive_interval().text(), |s, n| s.set_keep_alive_interval(n).text()),
        ("count", 3, |s| s.keep_alive_count().map(u64::from).text(), |s, n| s.set_keep_alive_count(n as u32).text()),
        ("hop limit", 42, |s| s.hop_limit().map(u64::from).text(), |s, n| s.set_hop_limit(n as u8).text()),
        ("receive buffer", 65536, |s| s.receive_buffer_size().text(), |s, n| s.set_receive_buffer_size(n).text()),
        ("send buffer", 65536, |s| s.send_buffer_size().text(), |s, n| s.set_send_buffer_size(n).text()),
    ];
    let listener = raw::listen(own).unwrap();
    see("tcp keep-alive at first", listener.keep_alive_enabled());
    see("tcp keep-alive on", listener.set_keep_alive_enabled(true));
    see("tcp backlog of zero", listener.set_listen_backlog_size(0));
    for (name, value, get, set) in options {
        see(&format!("tcp {name} of zero"), set(&listener, 0));
        see(&format!("tcp {name} of the most"), set(&listener, u64::MAX));
        see(&format!("tcp {name} set"), set(&listener, value));
        see(&format!("tcp {name} read back"), get(&listener));
    }
    let _client = raw::connect(raw::bind(own).unwrap(), at(listener.local_address())).unwrap();
    wait(listener.subscribe());
    let accepted = raw::accept(&listener).unwrap();
    see("tcp keep-alive inherited", accepted.socket.keep_alive_enabled());
    for (name, _, get, _) in options {
        see(&format!("tcp {name} inherited"), get(&accepted.socket));
    }
}
