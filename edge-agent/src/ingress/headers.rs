//! What changes in a message as it passes. Pure.

use std::net::SocketAddr;

use http::header::{
    CONNECTION, CONTENT_LENGTH, EXPECT, FORWARDED, HOST, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION,
    TE, TRANSFER_ENCODING, UPGRADE,
};
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response, StatusCode, Uri, Version};

/// These concern one connection, as does every header that `Connection` names.
const HOP_BY_HOP: [HeaderName; 7] = [
    CONNECTION,
    HeaderName::from_static("keep-alive"),
    HeaderName::from_static("proxy-connection"),
    PROXY_AUTHENTICATE,
    PROXY_AUTHORIZATION,
    TE,
    UPGRADE,
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Scheme {
    Http,
    Https,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Client {
    pub(super) peer: SocketAddr,
    pub(super) scheme: Scheme,
    /// The agent's port that it came to.
    pub(super) port: u16,
}

fn tokens(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &[u8]> {
    let lists = headers.get_all(name).into_iter().map(HeaderValue::as_bytes);
    lists.flat_map(|list| list.split(|&byte| byte == b',')).map(<[u8]>::trim_ascii)
}

/// No other upgrade is passed on: after one to HTTP/2, requests would go by no rule.
pub(super) fn is_websocket(headers: &HeaderMap) -> bool {
    let has = |name, word: &[u8]| tokens(headers, name).any(|it| it.eq_ignore_ascii_case(word));
    has(CONNECTION, b"upgrade") && has(UPGRADE, b"websocket")
}

fn begin_hop(headers: &mut HeaderMap, upgrade: bool) {
    let named = tokens(headers, CONNECTION).filter_map(|name| HeaderName::from_bytes(name).ok());
    // hyper frames the body anew by this header. Without it, it would drop the body of a GET.
    let named: Vec<_> = named.filter(|name| name != TRANSFER_ENCODING).collect();
    for name in named.into_iter().chain(HOP_BY_HOP) {
        headers.remove(name);
    }
    if headers.contains_key(TRANSFER_ENCODING) {
        headers.remove(CONTENT_LENGTH);
    }
    if upgrade {
        headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
    }
}

/// A backend believes these, so a client's own must not reach it. CGI and its heirs read `_` as
/// `-`, and `Proxy` as the variable `HTTP_PROXY`.
fn is_a_proxys_to_say(name: &HeaderName) -> bool {
    let dashed = name.as_str().replace('_', "-");
    name == FORWARDED
        || dashed.starts_with("x-forwarded-")
        || matches!(&*dashed, "x-real-ip" | "proxy")
}

pub(super) fn for_backend<B>(request: &mut Request<B>, client: Client, host: &str, upgrade: bool) {
    *request.version_mut() = Version::HTTP_11;
    *request.uri_mut() = request.uri().path_and_query().cloned().map(Uri::from).unwrap_or_default();
    let headers = request.headers_mut();
    begin_hop(headers, upgrade);
    // Each request has a connection of its own, so it is balanced, and no idle one delays a stop.
    headers.entry(CONNECTION).or_insert(HeaderValue::from_static("close"));
    let claimed: Vec<_> = headers.keys().filter(|name| is_a_proxys_to_say(name)).cloned().collect();
    // hyper answers `Expect` itself, once the backend is there to take the body.
    for name in claimed.into_iter().chain([EXPECT]) {
        headers.remove(name);
    }
    let (ip, port) = (client.peer.ip().to_canonical().to_string(), client.port.to_string());
    let scheme = if client.scheme == Scheme::Https { "https" } else { "http" };
    for (name, value) in [
        (HOST, host),
        (HeaderName::from_static("x-forwarded-for"), &ip),
        (HeaderName::from_static("x-forwarded-host"), host),
        (HeaderName::from_static("x-forwarded-port"), &port),
        (HeaderName::from_static("x-forwarded-proto"), scheme),
        (HeaderName::from_static("x-real-ip"), &ip),
    ] {
        if let Ok(value) = HeaderValue::from_str(value) {
            headers.insert(name, value);
        }
    }
}

pub(super) fn for_client<B>(response: &mut Response<B>) {
    // An old backend must not cost the client its keep-alive. hyper steps down for an old client.
    *response.version_mut() = Version::HTTP_11;
    let upgrade = response.status() == StatusCode::SWITCHING_PROTOCOLS;
    begin_hop(response.headers_mut(), upgrade);
    // hyper chunks a body of unknown length for the clients that can read that.
    response.headers_mut().remove(TRANSFER_ENCODING);
}
