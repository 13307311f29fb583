//! The way to a broker through a proxy, a WebSocket or both.

use std::io;
use std::sync::Arc;

use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use skerry_protocol::enrol::Trust;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixListener};
use tokio::task::JoinSet;
use tokio_rustls::TlsConnector;
use tokio_tungstenite::client_async_with_config;
use tokio_tungstenite::tungstenite::{ClientRequestBuilder, Error as WebSocketError};

use crate::error::{dial_error, tls_error};
use crate::tls::{client_config, door_config};
use crate::websocket::{self, MQTT, MQTT_IN_TLS, PIECE_BYTES};
use crate::{BrokerUrl, Dial, HttpProxy, LinkError, MAX_PACKET_BYTES};

/// What the network that a client is on asks of it.
#[derive(Debug, Clone, Default)]
pub struct Detour {
    pub proxy: Option<HttpProxy>,
    /// CA certificates in DER, as that of a proxy which inspects TLS.
    pub extra_roots: Vec<Vec<u8>>,
}

trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Socket for T {}

/// Connects, and returns the Unix socket at which the broker now is: rumqttc takes no stream that is
/// already open. The connection lasts as long as `tasks`.
pub(crate) async fn open(
    dial: &Dial,
    url: &BrokerUrl,
    tasks: &mut JoinSet<()>,
) -> Result<String, LinkError> {
    let (trust, roots) = (&dial.broker.trust, &dial.detour.extra_roots);
    let usual = || client_config(trust, roots, &url.host, dial.login.certificate());
    let mut stream: Box<dyn Socket> = Box::new(connect(&dial.detour, url).await?);
    let nested = if let (Trust::Cluster(anchor), Some(_)) = (trust, &url.path) {
        Some(anchor)
    } else {
        None
    };
    if url.tls {
        let config = nested.map_or_else(usual, |anchor| door_config(anchor, roots, &url.host))?;
        stream = secure(stream, config, url).await.map_err(|error| match error {
            LinkError::Untrusted(why) if url.path.is_some() => LinkError::Intercepted(why),
            other => other,
        })?;
    }
    if url.path.is_some() {
        let protocol = if nested.is_some() { MQTT_IN_TLS } else { MQTT };
        stream = upgrade(stream, url, protocol, tasks).await?;
    }
    if nested.is_some() {
        stream = secure(stream, usual()?, url).await?;
    }
    bridge(stream, tasks)
        .map_err(|error| LinkError::Unreachable(format!("no local socket: {error}")))
}

async fn connect(detour: &Detour, url: &BrokerUrl) -> Result<TcpStream, LinkError> {
    let tcp = async |address: &str| {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true).map(|()| stream)
    };
    let Some(proxy) = &detour.proxy else {
        return tcp(&format!("{}:{}", url.host, url.port))
            .await
            .map_err(|error| dial_error(&error));
    };
    let tunnel = async {
        let mut stream = tcp(proxy.address()).await?;
        proxy.tunnel(&mut stream, &url.host, url.port).await.map(|()| stream)
    };
    tunnel.await.map_err(|error| LinkError::Unreachable(format!("{proxy} {error}")))
}

async fn secure(
    stream: Box<dyn Socket>,
    config: ClientConfig,
    url: &BrokerUrl,
) -> Result<Box<dyn Socket>, LinkError> {
    let name = ServerName::try_from(url.host.trim_matches(['[', ']']).to_owned());
    let name = name.map_err(|error| LinkError::Unreachable(error.to_string()))?;
    let secured = TlsConnector::from(Arc::new(config)).connect(name, stream).await;
    Ok(Box::new(secured.map_err(|error| tls_error(&error))?))
}

async fn upgrade(
    stream: Box<dyn Socket>,
    url: &BrokerUrl,
    protocol: &str,
    tasks: &mut JoinSet<()>,
) -> Result<Box<dyn Socket>, LinkError> {
    let failed =
        |why: &dyn std::fmt::Display| LinkError::Unreachable(format!("no WebSocket: {why}"));
    let request =
        ClientRequestBuilder::new(url.to_string().parse().map_err(|error| failed(&error))?);
    let config = Some(websocket::config(2 * MAX_PACKET_BYTES as usize));
    let opened =
        client_async_with_config(request.with_sub_protocol(protocol), stream, config).await;
    let (socket, _) = opened.map_err(|error| match error {
        WebSocketError::Http(answer) => {
            failed(&format_args!("the server, or a proxy on the way, answers {}", answer.status()))
        }
        other => failed(&other),
    })?;
    let (near, far) = tokio::io::duplex(PIECE_BYTES);
    tasks.spawn(websocket::carry(socket, far));
    Ok(Box::new(near))
}

fn bridge(mut stream: Box<dyn Socket>, tasks: &mut JoinSet<()>) -> io::Result<String> {
    let name = format!("skerry-{:032x}", fastrand::u128(..));
    // On Linux the name needs no file, and so no disk that takes writes.
    let (path, file) = if cfg!(target_os = "linux") {
        (format!("\0{name}"), None)
    } else {
        let path = format!("/tmp/{name}");
        (path.clone(), Some(tempfile::TempPath::try_from_path(path)?))
    };
    let listener = UnixListener::bind(&path)?;
    tasks.spawn(async move {
        while let Ok((mut near, _)) = listener.accept().await {
            // Any other program could have found the name.
            if near.peer_cred().is_ok_and(|it| it.pid() == Some(std::process::id().cast_signed())) {
                drop((listener, file));
                return drop(tokio::io::copy_bidirectional(&mut near, &mut stream).await);
            }
        }
    });
    Ok(path)
}
