//! The life of a connection: data, half-close, close, reset and back-pressure.

use std::net::SocketAddr;

use wasip2::clocks::monotonic_clock::subscribe_duration;
use wasip2::io::poll::poll;
use wasip2::io::streams::StreamError;
use wasip2::sockets::tcp::ShutdownType;

use super::{at, see};
use crate::raw::{self, Connection, wait};

/// More than any host buffers for one connection.
const FLOOD: usize = 64 << 20;

pub(super) fn pair(own: SocketAddr) -> (Connection, Connection) {
    let listener = raw::listen(own).unwrap();
    let client = raw::connect(raw::bind(own).unwrap(), at(listener.local_address())).unwrap();
    wait(listener.subscribe());
    (client, raw::accept(&listener).unwrap())
}

pub(super) fn read(from: &Connection) -> Result<Vec<u8>, StreamError> {
    wait(from.input.subscribe());
    from.input.read(100)
}

fn write(to: &Connection, bytes: &[u8]) -> Result<(), StreamError> {
    to.output.blocking_write_and_flush(bytes)
}

/// A real peer's refusal takes a moment to come back.
fn write_until_refused(to: &Connection) -> Result<(), StreamError> {
    (0..2000).try_for_each(|_| write(to, b"more").map(|()| subscribe_duration(10_000_000).block()))
}

pub(super) fn run(own: SocketAddr) {
    data(pair(own));
    half_close(pair(own));
    stop_receiving(pair(own));
    close(pair(own));
    close_unread(pair(own));
    reset(own);
    back_pressure(pair(own));
    unaccepted(own);
}

fn data((client, server): (Connection, Connection)) {
    see("idle, read", server.input.read(100));
    see("idle, readable", server.input.subscribe().ready());
    see("idle, writable", wait(client.output.subscribe()));
    see("idle, write nothing", write(&client, b""));
    see("data, write", write(&client, b"abcdef"));
    see("data, readable", wait(server.input.subscribe()));
    see("data, read nothing", server.input.read(0));
    see("data, read a part", server.input.read(2));
    see("data, skip", server.input.skip(1));
    see("data, read without bound", server.input.read(u64::MAX));
    see("data, write zeroes", client.output.blocking_write_zeroes_and_flush(2));
    see("data, splice", server.output.blocking_splice(&server.input, 100));
    see("data, read what was spliced", read(&client));

    let Connection { input, output, socket: _socket } = client;
    drop(output);
    see("output dropped, the peer reads", server.input.read(100));
    write(&server, b"still").unwrap();
    see("output dropped, read", input.blocking_read(100));
    drop(input);
}

fn half_close((client, server): (Connection, Connection)) {
    write(&client, b"last").unwrap();
    see("half-close", client.socket.shutdown(ShutdownType::Send));
    see("half-close, again", client.socket.shutdown(ShutdownType::Send));
    see("half-close, check-write", client.output.check_write());
    see("half-close, write", client.output.write(b"x"));
    see("half-close, flush", client.output.flush());
    see("half-close, writable", client.output.subscribe().ready());
    see("half-close, the peer reads", read(&server));
    see("half-close, the peer reads on", read(&server));
    see("half-close, the peer reads nothing", server.input.read(0));
    see("half-close, the peer writes", write(&server, b"reply"));
    see("half-close, read", read(&client));
    see("half-close, the peer's too", server.socket.shutdown(ShutdownType::Both));
    see("half-close, read on", read(&client));
}

fn stop_receiving((client, server): (Connection, Connection)) {
    write(&client, b"unread").unwrap();
    wait(server.input.subscribe());
    see("stop receiving", server.socket.shutdown(ShutdownType::Receive));
    see("stop receiving, readable", server.input.subscribe().ready());
    see("stop receiving, read", server.input.read(100));
    see("stop receiving, the peer writes", write(&client, b"more"));
    see("stop receiving, write", write(&server, b"reply"));
    see("stop receiving, the peer reads", read(&client));
}

fn close((client, server): (Connection, Connection)) {
    write(&server, b"bye").unwrap();
    drop(server);
    see("peer closed, read", read(&client));
    see("peer closed, read on", read(&client));
    see("peer closed, flush", client.output.blocking_flush());
    see("peer closed, check-write", client.output.check_write().map(|room| room > 0));
    see("peer closed, remote-address", client.socket.remote_address().map(drop));
    see("peer closed, first write", write(&client, b"late"));
    see("peer closed, later writes", write_until_refused(&client));
    see("peer closed, check-write afterwards", client.output.check_write());
    see("peer closed, read afterwards", read(&client));
    see("peer closed, shutdown", client.socket.shutdown(ShutdownType::Both));
}

fn close_unread((client, server): (Connection, Connection)) {
    write(&client, b"unread").and(write(&server, b"bye")).unwrap();
    wait(server.input.subscribe());
    drop(server);
    see("peer closed without reading, read", read(&client));
    see("peer closed without reading, read on", read(&client));
    see("peer closed without reading, writes", write_until_refused(&client));
}

fn reset(own: SocketAddr) {
    // A listener that closes resets the connections that it has not accepted.
    let after_reset = || {
        let listener = raw::listen(own).unwrap();
        let client = raw::connect(raw::bind(own).unwrap(), at(listener.local_address())).unwrap();
        drop(listener);
        wait(client.input.subscribe());
        client
    };
    let client = after_reset();
    see("reset, read", read(&client));
    see("reset, read on", read(&client));
    see("reset, write after reading", write(&client, b"x"));
    see("reset, remote-address", client.socket.remote_address().map(drop));

    let client = after_reset();
    see("reset, check-write", client.output.check_write().map(|room| room > 0));
    see("reset, write", write(&client, b"x"));
    see("reset, write on", write(&client, b"x"));
    see("reset, read after writing", read(&client));
}

fn back_pressure((client, server): (Connection, Connection)) {
    // A prime, so that no size of buffer hides bytes that are lost or repeated.
    const PERIOD: usize = 251;
    let pattern: Vec<u8> = (0..(1 << 16) + PERIOD).map(|index| (index % PERIOD) as u8).collect();
    let mut sent = 0;
    let is_writable =
        || poll(&[&client.output.subscribe(), &subscribe_duration(200_000_000)]).contains(&0);
    while sent < FLOOD && is_writable() {
        let count = client.output.check_write().unwrap().min(50_000) as usize;
        client.output.write(&pattern[sent % PERIOD..][..count]).unwrap();
        sent += count;
    }
    see("full, writing stops", sent < FLOOD);
    see("full, at least 64 KiB went", sent >= 64 << 10);
    see("full, the other way", write(&server, b"back").and_then(|()| read(&client)));
    let (mut received, mut is_intact) = (0, true);
    while received < sent {
        let bytes = server.input.blocking_read(30_000).unwrap();
        is_intact &= pattern[received % PERIOD..].starts_with(&bytes);
        received += bytes.len();
    }
    see("full, all arrives in order", is_intact && received == sent);
    see("full, writable once read", wait(client.output.subscribe()));
}

fn unaccepted(own: SocketAddr) {
    let listener = raw::listen(own).unwrap();
    let address = at(listener.local_address());
    let client = raw::connect(raw::bind(own).unwrap(), address).unwrap();
    see("unaccepted, write", write(&client, b"early"));
    drop(client);
    wait(listener.subscribe());
    let server = raw::accept(&listener).unwrap();
    see("unaccepted, read later", read(&server));
    see("unaccepted, read on", read(&server));
}
