//! A web server on ordinary sockets.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

const MAX_HEAD_BYTES: u64 = 16 << 10;

fn main() -> io::Result<()> {
    let listener = TcpListener::bind("0.0.0.0:8080")?;
    println!("listening on port 8080");
    for stream in listener.incoming() {
        if let Err(error) = stream.and_then(answer) {
            eprintln!("a request failed: {error}");
        }
    }
    Ok(())
}

fn answer(mut stream: TcpStream) -> io::Result<()> {
    // A guest has one thread, so a client that says nothing must not keep it.
    stream.set_read_timeout(Some(Duration::from_secs(2)))?;
    let lines = BufReader::new((&stream).take(MAX_HEAD_BYTES)).lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    // The readiness probe connects, and sends nothing.
    let Some(request) = head.first() else { return Ok(()) };
    println!("{request}");
    let body = "Hello from greeter, in Rust\n";
    let fields = format!("Content-Type: text/plain\r\nContent-Length: {}", body.len());
    write!(stream, "HTTP/1.1 200 OK\r\n{fields}\r\nConnection: close\r\n\r\n{body}")
}
