//! The commands that use the network.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream, ToSocketAddrs, UdpSocket};

use crate::{Shell, parse};

impl Shell<'_> {
    /// Returns whether `words` was one of these commands.
    pub(crate) fn network_command(&mut self, words: &[&str]) -> io::Result<bool> {
        let out = &mut *self.out;
        match *words {
            ["serve", port] => serve(self.id, &listen(port)?)?,
            ["get", url] => out.write_all(&expect_ok(get(url)?)?)?,
            ["fetch", url] => out.write_all(&expect_ok(web::fetch(url)?)?)?,
            ["resolve", name] => {
                (name, 0)
                    .to_socket_addrs()?
                    .try_for_each(|found| writeln!(out, "{}", found.ip()))?;
            }
            ["tcp-echo", port] => {
                for stream in listen(port)?.incoming() {
                    let stream = stream?;
                    // A client that leaves early is no reason to stop.
                    let _ = io::copy(&mut &stream, &mut &stream);
                }
            }
            ["tcp-send", to, kib] => writeln!(out, "{}", tcp_send(to, parse(kib)?)?)?,
            ["udp-echo", port] => {
                let socket = UdpSocket::bind(local(port)?)?;
                println!("listening on {port}");
                let mut buffer = vec![0; 65536];
                loop {
                    let (count, from) = socket.recv_from(&mut buffer)?;
                    socket.send_to(&buffer[..count], from)?;
                }
            }
            ["udp-send", to, word] => {
                let socket = UdpSocket::bind("0.0.0.0:0")?;
                socket.connect(to)?;
                socket.send(word.as_bytes())?;
                let mut buffer = vec![0; 65536];
                let count = socket.recv(&mut buffer)?;
                writeln!(out, "{}", String::from_utf8_lossy(&buffer[..count]))?;
            }
            _ => return Ok(false),
        }
        Ok(true)
    }
}

fn local(port: &str) -> io::Result<SocketAddr> {
    parse(port).or_else(|_| parse(&format!("0.0.0.0:{port}")))
}

fn listen(port: &str) -> io::Result<TcpListener> {
    let listener = TcpListener::bind(local(port)?)?;
    println!("listening on {port}");
    Ok(listener)
}

fn serve(id: u64, listener: &TcpListener) -> io::Result<()> {
    web::serve(listener, |request| {
        let line = request.target.strip_prefix('/').filter(|line| !line.is_empty());
        let words: Vec<String> = line.unwrap_or("id").split('+').map(percent_decode).collect();
        let words: Vec<&str> = words.iter().map(String::as_str).collect();
        let mut output = Vec::new();
        match (Shell { id, peer: Some(request.peer), out: &mut output }).run(&words) {
            Ok(()) => (200, output),
            Err(error) => (500, format!("error: {error}\n").into_bytes()),
        }
    })
}

fn percent_decode(word: &str) -> String {
    let mut parts = word.split('%');
    let mut bytes = parts.next().unwrap_or("").as_bytes().to_vec();
    for part in parts {
        match part.get(..2).and_then(|hex| u8::from_str_radix(hex, 16).ok()) {
            Some(byte) => bytes.extend([byte].into_iter().chain(part[2..].bytes())),
            None => bytes.extend([b'%'].into_iter().chain(part.bytes())),
        }
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

/// HTTP/1.0, so that the body is never chunked.
fn get(url: &str) -> io::Result<(u16, Vec<u8>)> {
    let rest = url.strip_prefix("http://").unwrap_or(url);
    let (host, path) = rest.find('/').map_or((rest, "/"), |slash| rest.split_at(slash));
    let address = if host.contains(':') { host.to_owned() } else { format!("{host}:80") };
    let mut stream = TcpStream::connect(address)?;
    stream.write_all(format!("GET {path} HTTP/1.0\r\nHost: {host}\r\n\r\n").as_bytes())?;
    let mut response = Vec::new();
    stream.read_to_end(&mut response)?;
    let end = response.windows(4).position(|bytes| bytes == b"\r\n\r\n");
    let body = response.split_off(end.ok_or_else(|| io::Error::other("no HTTP answer"))? + 4);
    Ok((parse(String::from_utf8_lossy(&response).split(' ').nth(1).unwrap_or(""))?, body))
}

fn expect_ok((status, body): (u16, Vec<u8>)) -> io::Result<Vec<u8>> {
    match status {
        200 => Ok(body),
        _ => Err(io::Error::other(format!("status {status}: {}", String::from_utf8_lossy(&body)))),
    }
}

/// Reads only after it has sent everything, so a peer that echoes can take only what fits in
/// the buffers between the two.
fn tcp_send(to: &str, kib: u64) -> io::Result<u64> {
    let mut stream = TcpStream::connect(to)?;
    io::copy(&mut io::repeat(b'x').take(kib << 10), &mut stream)?;
    stream.shutdown(Shutdown::Write)?;
    io::copy(&mut stream, &mut io::sink())
}
