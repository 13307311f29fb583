//! `wasi:http`: serving handlers, and making the requests of any component.

mod body;
mod client;
mod gate;
mod server;
mod tls;

use std::any::Any;

use wasmtime_wasi_http::p2::body::HostOutgoingBody;
use wasmtime_wasi_http::p2::types::{HostOutgoingRequest, HostOutgoingResponse};
use wasmtime_wasi_http::{FieldMap, WasiHttpCtx};

pub(crate) use client::{Client, Hooks};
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

/// What a guest has made the host hold behind `handle`, if it is one of `wasi:http`'s.
pub(crate) fn bytes_held(handle: &dyn Any) -> u64 {
    let fields = |fields: &FieldMap| -> usize {
        let entry = size_of::<(http::HeaderName, http::HeaderValue)>();
        fields.iter().map(|(name, value)| entry + name.as_str().len() + value.len()).sum()
    };
    let bytes = if let Some(headers) = handle.downcast_ref::<FieldMap>() {
        fields(headers)
    } else if let Some(request) = handle.downcast_ref::<HostOutgoingRequest>() {
        let target = request.authority.iter().chain(&request.path_with_query);
        fields(&request.headers) + target.map(String::len).sum::<usize>()
    } else if let Some(response) = handle.downcast_ref::<HostOutgoingResponse>() {
        fields(&response.headers)
    } else if handle.is::<HostOutgoingBody>() {
        2 * BODY_CHUNK
    } else {
        0
    };
    bytes as u64
}
