//! `wasi:http`: serving handlers, and making the requests of any component.

mod body;
mod client;
mod gate;
mod proxy;
mod server;
mod tls;

use std::any::Any;

use wasmtime_wasi_http::p2::bindings::http::types::Method;
use wasmtime_wasi_http::p2::body::{HostFutureTrailers, HostIncomingBody, HostOutgoingBody};
use wasmtime_wasi_http::p2::types::{
    HostFutureIncomingResponse, HostIncomingResponse, HostOutgoingRequest, HostOutgoingResponse,
};
use wasmtime_wasi_http::{FieldMap, WasiHttpCtx};

pub(crate) use client::{Client, Hooks};
pub use proxy::Proxy;
pub(crate) use server::serve;
pub(crate) use tls::Tls;

/// The largest head of a request or a response, and so hyper's largest buffer.
const MAX_HEAD: usize = 64 << 10;
/// The largest piece of a body that a guest hands over at once.
const BODY_CHUNK: usize = 32 << 10;

pub(crate) fn context() -> WasiHttpCtx {
    let mut context = WasiHttpCtx::new();
    context.set_field_size_limit(MAX_HEAD);
    context
}

/// Room that was once used counts too, since a map keeps it.
fn header_bytes(headers: &http::HeaderMap) -> usize {
    let text: usize = headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum();
    text + headers.capacity().max(headers.len())
        * size_of::<(http::HeaderName, http::HeaderValue)>()
}

/// What a guest has made the host hold behind `handle`, if it is one of `wasi:http`'s. Where that
/// cannot be seen, as in a body, this is the most that it can be.
pub(crate) fn bytes_held(handle: &dyn Any) -> u64 {
    // Once it is finished, its last pieces and its trailers wait with the request or the response.
    const OUTGOING_BODY: usize = 2 * BODY_CHUNK + MAX_HEAD;
    let bytes = if let Some(headers) = handle.downcast_ref::<FieldMap>() {
        header_bytes(headers)
    } else if let Some(request) = handle.downcast_ref::<HostOutgoingRequest>() {
        let method = if let Method::Other(name) = &request.method { Some(name) } else { None };
        let line = request.authority.iter().chain(&request.path_with_query).chain(method);
        header_bytes(&request.headers)
            + line.map(String::len).sum::<usize>()
            + request.body.as_ref().map_or(0, |_| OUTGOING_BODY)
    } else if let Some(response) = handle.downcast_ref::<HostOutgoingResponse>() {
        header_bytes(&response.headers) + response.body.as_ref().map_or(0, |_| OUTGOING_BODY)
    } else if let Some(response) = handle.downcast_ref::<HostIncomingResponse>() {
        header_bytes(&response.headers) + response.body.as_ref().map_or(0, |_| MAX_HEAD)
    } else if let Some(response) = handle.downcast_ref::<HostFutureIncomingResponse>() {
        if matches!(response, HostFutureIncomingResponse::Consumed) { 0 } else { MAX_HEAD }
    } else if let Some(trailers) = handle.downcast_ref::<HostFutureTrailers>() {
        if matches!(trailers, HostFutureTrailers::Consumed) { 0 } else { MAX_HEAD }
    } else if handle.is::<HostIncomingBody>() {
        MAX_HEAD
    } else if handle.is::<HostOutgoingBody>() {
        2 * BODY_CHUNK
    } else {
        0
    };
    bytes as u64
}
