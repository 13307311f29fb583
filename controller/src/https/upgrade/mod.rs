//! `exec` and `portforward`, which leave HTTP for several channels on one connection: a WebSocket,
//! SPDY, or SPDY inside a WebSocket.

mod channel;
mod exec;
mod forward;
mod headers;
mod mqtt;
mod spdy;
mod terminal;
mod wire;

use http::header::{
    CONNECTION, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_PROTOCOL, UPGRADE,
};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use hyper::upgrade::OnUpgrade;
use skerry_io::Duplex;
use skerry_objects::Status;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;

pub(super) use self::exec::exec;
pub(super) use self::forward::port_forward;
pub(super) use self::mqtt::mqtt;
use self::wire::Wire;
use super::Client;
use super::listener::Connection;
use super::replies::refusal;
use super::response::{self, Response};
use crate::api::{Content, Reply};

const SPDY: &str = "SPDY/3.1";
const SPDY_PROTOCOL: HeaderName = HeaderName::from_static("x-stream-protocol-version");

/// What a client asked to switch to.
struct Offer {
    protocol: &'static str,
    /// Of a WebSocket. Without it, the connection is to be SPDY.
    key: Option<HeaderValue>,
    upgrade: OnUpgrade,
}

impl Offer {
    /// Takes the first of the client's protocols that is among those for its transport.
    fn of(
        head: &mut Parts,
        websocket: &[&'static str],
        spdy: &[&'static str],
    ) -> Result<Self, Status> {
        let headers = &head.headers;
        let wants = |name: &str| words(headers, UPGRADE).any(|it| it.eq_ignore_ascii_case(name));
        let required = || Status::bad_request("Upgrade request required");
        let (key, header, known) = match headers.get(SEC_WEBSOCKET_KEY) {
            Some(key) if wants("websocket") => {
                (Some(key.clone()), SEC_WEBSOCKET_PROTOCOL, websocket)
            }
            _ if wants(SPDY) => (None, SPDY_PROTOCOL, spdy),
            _ => return Err(required()),
        };
        let protocol = words(headers, header).find_map(|word| known.iter().find(|it| **it == word));
        let protocol = protocol.ok_or_else(|| {
            Status::bad_request(format!("the protocol must be one of: {}", known.join(", ")))
        })?;
        Ok(Self { protocol, key, upgrade: head.extensions.remove().ok_or_else(required)? })
    }

    fn agreement(&self) -> Response {
        let mut response = Response::new(response::whole(""));
        *response.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
        let mut set = |name, value: &str| {
            response.headers_mut().extend(value.parse().map(|value| (name, value)).ok());
        };
        set(CONNECTION, "Upgrade");
        if let Some(key) = &self.key {
            set(UPGRADE, "websocket");
            set(SEC_WEBSOCKET_ACCEPT, &derive_accept_key(key.as_bytes()));
            set(SEC_WEBSOCKET_PROTOCOL, self.protocol);
        } else {
            set(UPGRADE, SPDY);
            set(SPDY_PROTOCOL, self.protocol);
        }
        response
    }

    /// Agrees, and has `talk` run once the connection is switched.
    fn accept<F: Future<Output = ()> + Send + 'static>(
        self,
        client: &Client,
        connection: &Connection,
        talk: impl FnOnce(Wire) -> F + Send + 'static,
    ) -> Response {
        let response = self.agreement();
        connection.after_upgrade(client.until_revoked(async move {
            if let Ok(upgraded) = self.upgrade.await {
                wire::run(upgraded, self.key.is_some(), talk).await;
            }
        }));
        response
    }
}

/// The items of a header that holds a list.
pub(super) fn words(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &str> {
    let values = headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
    values.flat_map(|value| value.split(',')).map(str::trim).filter(|word| !word.is_empty())
}

fn connected(reply: Reply) -> Result<Duplex, Status> {
    match reply.content {
        Content::Duplex(duplex) => Ok(duplex),
        _ => Err(refusal(&reply)),
    }
}
