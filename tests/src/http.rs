//! An HTTP client of one request a connection.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

/// A request that takes this long is lost, not slow.
const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    /// Names are in lower case.
    pub headers: Vec<(String, String)>,
    pub body: String,
}

impl Response {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }
}

/// The body of a 200 answer.
pub fn get(address: SocketAddr, path: &str) -> Result<String, String> {
    let response = request(address, "GET", path, "")?;
    if response.status == 200 { Ok(response.body) } else { Err(format!("{response:?}")) }
}

pub fn request(
    address: SocketAddr,
    method: &str,
    path: &str,
    body: &str,
) -> Result<Response, String> {
    request_with(address, method, path, &[], body)
}

/// [`request`], with more headers, each a whole line.
pub fn request_with(
    address: SocketAddr,
    method: &str,
    path: &str,
    headers: &[&str],
    body: &str,
) -> Result<Response, String> {
    let headers: String = headers.iter().flat_map(|header| [header, "\r\n"]).collect();
    assert!(address.ip().is_loopback(), "tests talk to loopback only, not to {address}");
    let request = format!(
        "{method} {path} HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\n{headers}Content-Length: {}\r\n\r\n{body}",
        body.len()
    );
    exchange(address, &request).map_err(|error| format!("{method} http://{address}{path}: {error}"))
}

fn exchange(address: SocketAddr, request: &str) -> io::Result<Response> {
    let mut stream = TcpStream::connect_timeout(&address, TIMEOUT)?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.write_all(request.as_bytes())?;
    let mut reader = BufReader::new(stream);

    let first = line(&mut reader)?;
    let status = first.split(' ').nth(1).and_then(|code| code.parse().ok());
    let status = status.ok_or_else(|| io::Error::other(format!("not HTTP: {first:?}")))?;
    let mut response = Response { status, headers: Vec::new(), body: String::new() };
    while let Some((name, value)) = line(&mut reader)?.split_once(':') {
        response.headers.push((name.to_ascii_lowercase(), value.trim().to_owned()));
    }

    let mut body = Vec::new();
    if response.header("transfer-encoding") == Some("chunked") {
        while let size @ 1.. =
            usize::from_str_radix(&line(&mut reader)?, 16).map_err(io::Error::other)?
        {
            append(&mut reader, size, &mut body)?;
            line(&mut reader)?;
        }
    } else if let Some(length) = response.header("content-length") {
        append(&mut reader, length.parse().map_err(io::Error::other)?, &mut body)?;
    } else {
        reader.read_to_end(&mut body)?;
    }
    response.body = String::from_utf8_lossy(&body).into_owned();
    Ok(response)
}

fn line(reader: &mut impl BufRead) -> io::Result<String> {
    let mut line = String::new();
    match reader.read_line(&mut line)? {
        0 => Err(io::ErrorKind::UnexpectedEof.into()),
        _ => Ok(line.trim_end().to_owned()),
    }
}

fn append(reader: &mut impl Read, count: usize, bytes: &mut Vec<u8>) -> io::Result<()> {
    let start = bytes.len();
    bytes.resize(start + count, 0);
    reader.read_exact(&mut bytes[start..])
}
