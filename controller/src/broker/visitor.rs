//! A client that has come by a WebSocket on the HTTPS door.

use std::io;
use std::net::IpAddr;
use std::os::fd::OwnedFd;

use skerry_io::websocket;
use skerry_protocol::Digest;
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::server::TlsStream;
use tokio_tungstenite::WebSocketStream;

pub(crate) struct Visitor {
    pub socket: Box<WebSocketStream<TlsStream<TcpStream>>>,
    pub address: IpAddr,
    pub wrapping: Wrapping,
}

#[derive(Clone, Copy)]
pub(crate) enum Wrapping {
    /// The stream begins with a TLS handshake.
    Tls,
    /// It is MQTT at once, from a client that has shown the door this certificate.
    Bare(Option<Digest>),
}

impl Visitor {
    /// The stream for the broker, and the work of carrying it.
    pub(super) fn bridge(self) -> io::Result<(TcpStream, impl Future<Output = ()>)> {
        // `mqtt5` takes only TCP streams. It reads and writes them and no more, so any socket will do.
        let (near, far) = UnixStream::pair()?;
        let near = TcpStream::from_std(OwnedFd::from(near.into_std()?).into())?;
        Ok((near, websocket::carry(*self.socket, far)))
    }
}
