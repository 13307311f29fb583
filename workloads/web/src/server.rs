//! An HTTP server on `std::net` that answers one request a connection.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsRawFd, RawFd};

/// Connections whose request has not arrived yet. Past this, the oldest is dropped.
const MAX_WAITING: usize = 1024;
/// The longest request head.
const MAX_HEAD: usize = 16 << 10;

pub struct Request<'a> {
    pub method: &'a str,
    /// The path and the query.
    pub target: &'a str,
    pub peer: SocketAddr,
}

struct Client {
    stream: TcpStream,
    peer: SocketAddr,
    head: Vec<u8>,
}

/// Answers each request with the status and plain text that `answer` gives.
///
/// WASI has no threads, and browsers open connections that they never use, so this waits on all
/// connections at once.
pub fn serve(
    listener: &TcpListener,
    mut answer: impl FnMut(Request) -> (u16, Vec<u8>),
) -> io::Result<()> {
    let mut clients: Vec<Client> = Vec::new();
    loop {
        let sockets = clients.iter().map(|client| client.stream.as_raw_fd());
        let mut readable = wait_readable(sockets.chain([listener.as_raw_fd()]))?.into_iter();
        clients.retain_mut(|client| {
            readable.next() != Some(true) || client.advance(&mut answer).unwrap_or(false)
        });
        if readable.next() == Some(true) {
            let (stream, peer) = listener.accept()?;
            if clients.len() == MAX_WAITING {
                clients.remove(0);
            }
            clients.push(Client { stream, peer, head: Vec::new() });
        }
    }
}

impl Client {
    /// Reads what has arrived, and answers if that completes the head. Returns whether to wait
    /// for more.
    fn advance(&mut self, answer: &mut impl FnMut(Request) -> (u16, Vec<u8>)) -> io::Result<bool> {
        let mut buffer = [0; 2048];
        let count = self.stream.read(&mut buffer)?;
        self.head.extend_from_slice(&buffer[..count]);
        let head = String::from_utf8_lossy(&self.head);
        if !head.contains("\r\n\r\n") && !head.contains("\n\n") {
            return Ok(count > 0 && self.head.len() < MAX_HEAD);
        }
        let mut words = head.split_ascii_whitespace();
        let (method, target) = (words.next().unwrap_or(""), words.next().unwrap_or("/"));
        let (status, body) = answer(Request { method, target, peer: self.peer });
        let reason = if status == 200 { "OK" } else { "Error" };
        let mut response = format!(
            "HTTP/1.1 {status} {reason}\r\nContent-Type: text/plain; charset=utf-8\r\n\
             Content-Length: {}\r\nConnection: close\r\n\r\n",
            body.len()
        )
        .into_bytes();
        if method != "HEAD" {
            response.extend(body);
        }
        self.stream.write_all(&response)?;
        Ok(false)
    }
}

/// Sleeps until a socket can be read, and tells which can. `std` has no `poll`, but the C library
/// that it links has.
fn wait_readable(sockets: impl Iterator<Item = RawFd>) -> io::Result<Vec<bool>> {
    #[repr(C)]
    struct PollFd {
        fd: RawFd,
        events: i16,
        revents: i16,
    }
    const POLLIN: i16 = 1;
    unsafe extern "C" {
        fn poll(fds: *mut PollFd, count: usize, timeout_ms: i32) -> i32;
    }
    let mut fds: Vec<_> = sockets.map(|fd| PollFd { fd, events: POLLIN, revents: 0 }).collect();
    // SAFETY: the pointer and the count describe `fds`, whose layout is that of `struct pollfd`.
    if unsafe { poll(fds.as_mut_ptr(), fds.len(), -1) } < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(fds.iter().map(|fd| fd.revents != 0).collect())
}
