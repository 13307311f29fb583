//! An outgoing request through `wasi:http`, for which the host does the TLS.

use std::io::{self, Read};

use wasip2::http::outgoing_handler;
use wasip2::http::types::{Fields, OutgoingRequest, Scheme};

/// Gets `url`, and returns the status and the body.
pub fn fetch(url: &str) -> io::Result<(u16, Vec<u8>)> {
    let bad_url = |()| io::Error::other("expected an http:// or https:// URL");
    let (scheme, rest) = match url.split_once("://") {
        Some(("http", rest)) => (Scheme::Http, rest),
        Some(("https", rest)) => (Scheme::Https, rest),
        _ => return Err(bad_url(())),
    };
    let (authority, path) = rest.find('/').map_or((rest, "/"), |slash| rest.split_at(slash));
    let request = OutgoingRequest::new(Fields::new());
    request.set_scheme(Some(&scheme)).map_err(bad_url)?;
    request.set_authority(Some(authority)).map_err(bad_url)?;
    request.set_path_with_query(Some(path)).map_err(bad_url)?;

    let pending = outgoing_handler::handle(request, None).map_err(io::Error::other)?;
    pending.subscribe().block();
    let outcome = pending.get().expect("it is ready").expect("it is taken only once");
    let response = outcome.map_err(io::Error::other)?;
    let body = response.consume().expect("it is taken only once");
    let mut bytes = Vec::new();
    body.stream().expect("it is taken only once").read_to_end(&mut bytes)?;
    Ok((response.status(), bytes))
}
