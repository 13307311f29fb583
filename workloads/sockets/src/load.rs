//! The two ends of each benchmark.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use wasip2::io::poll::{Pollable, poll};

use crate::raw::{self, Connection};

const CHUNK: usize = 64 << 10;
const PING: [u8; 64] = [b'p'; 64];
const ANSWER: &[u8] = b"HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\nhello\n";
const LAST_ANSWER: &[u8] =
    b"HTTP/1.1 200 OK\r\nContent-Length: 6\r\nConnection: close\r\n\r\nhello\n";

/// Gives `take` each piece that a client sends, and then an empty one.
fn serve(at: SocketAddr, mut take: impl FnMut(&mut TcpStream, &[u8])) {
    let (listener, mut buffer) = (TcpListener::bind(at).unwrap(), vec![0; CHUNK]);
    println!("listening");
    for mut stream in listener.incoming().flatten() {
        while let Ok(count @ 1..) = stream.read(&mut buffer) {
            take(&mut stream, &buffer[..count]);
        }
        take(&mut stream, &[]);
    }
}

fn print_rate(count: u64, start: Instant) {
    println!("rate {}", count * 1_000_000 / start.elapsed().as_micros() as u64);
}

pub(crate) fn sink(at: SocketAddr) {
    let mut total = 0_u64;
    serve(at, |stream, bytes| match bytes.len() {
        0 => drop(stream.write_all(&std::mem::take(&mut total).to_le_bytes())),
        count => total += count as u64,
    });
}

pub(crate) fn pour(to: SocketAddr, time: Duration) {
    let (mut stream, chunk) = (TcpStream::connect(to).unwrap(), vec![b'x'; CHUNK]);
    let (start, mut sent, mut arrived) = (Instant::now(), 0, [0; 8]);
    while start.elapsed() < time {
        stream.write_all(&chunk).unwrap();
        sent += CHUNK as u64;
    }
    stream.shutdown(Shutdown::Write).unwrap();
    stream.read_exact(&mut arrived).unwrap();
    assert!(u64::from_le_bytes(arrived) == sent, "bytes were lost");
    print_rate(sent, start);
}

pub(crate) fn echo(at: SocketAddr) {
    serve(at, |stream, bytes| drop(stream.write_all(bytes)));
}

pub(crate) fn ping(to: SocketAddr, time: Duration) {
    let mut stream = TcpStream::connect(to).unwrap();
    let (start, mut trips) = (Instant::now(), 0);
    while start.elapsed() < time {
        let mut answer = [0; PING.len()];
        stream.write_all(&PING).and_then(|()| stream.read_exact(&mut answer)).unwrap();
        assert!(answer == PING, "the echo differs");
        trips += 1;
    }
    print_rate(trips, start);
}

/// The pollable comes first, since its stream must outlive it.
struct Client {
    readable: Pollable,
    connection: Connection,
    head: Vec<u8>,
}

impl Client {
    /// Returns whether the connection stays open.
    fn advance(&mut self) -> bool {
        let Ok(bytes) = self.connection.input.read(4096) else { return false };
        self.head.extend(bytes);
        if !self.head.ends_with(b"\r\n\r\n") {
            return true;
        }
        let stays = !self.head.windows(7).any(|bytes| bytes == b": close");
        self.head.clear();
        let answer = if stays { ANSWER } else { LAST_ANSWER };
        self.connection.output.blocking_write_and_flush(answer).is_ok() && stays
    }
}

pub(crate) fn http(at: SocketAddr) {
    let listener = raw::listen(at).unwrap();
    let (calling, mut clients) = (listener.subscribe(), Vec::<Client>::new());
    println!("listening");
    loop {
        let readable = clients.iter().map(|client| &client.readable);
        let mut ready = poll(&readable.chain([&calling]).collect::<Vec<_>>());
        ready.sort_unstable();
        let is_called = ready.pop_if(|index| *index as usize == clients.len()).is_some();
        // From the back, so that a removal moves none of those still to come.
        for index in ready.into_iter().rev().map(|index| index as usize) {
            if !clients[index].advance() {
                clients.swap_remove(index);
            }
        }
        while is_called && let Ok(connection) = raw::accept(&listener) {
            let readable = connection.input.subscribe();
            clients.push(Client { readable, connection, head: Vec::new() });
        }
    }
}
