//! HTTP responses.

use std::io;

use bytes::Bytes;
use futures::{Stream, StreamExt};
use http::header::{CACHE_CONTROL, CONTENT_TYPE, RETRY_AFTER, WARNING, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderValue, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Frame;
use serde_json::Value;
use skerry_io::Piece;
use skerry_objects::{Status, printable};

use crate::json::to_bytes;

pub(super) const JSON: &str = "application/json";
pub(super) const TEXT: &str = "text/plain; charset=utf-8";

/// Of all warnings together. Clients and proxies refuse a response whose head is very large.
const WARNING_BYTES: usize = 16 << 10;

pub(super) type Body = UnsyncBoxBody<Bytes, io::Error>;
pub(super) type Response = http::Response<Body>;

pub(super) fn whole(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(|never| match never {}).boxed_unsync()
}

/// An error breaks the connection off, so that the client does not take a part for the whole.
pub(super) fn streamed(pieces: impl Stream<Item = Piece> + Send + 'static) -> Body {
    let frames = pieces.map(|piece| piece.map(Frame::data).map_err(io::Error::other));
    StreamBody::new(frames).boxed_unsync()
}

pub(super) fn new(code: u16, content_type: &'static str, body: Body) -> Response {
    let mut response = Response::new(body);
    *response.status_mut() =
        StatusCode::from_u16(code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    let mut set =
        |name, value| response.headers_mut().insert(name, HeaderValue::from_static(value));
    set(CONTENT_TYPE, content_type);
    set(CACHE_CONTROL, "no-cache, private");
    // A browser must never take a pod's log for a page.
    set(X_CONTENT_TYPE_OPTIONS, "nosniff");
    if code == 429 {
        set(RETRY_AFTER, "1");
    }
    response
}

pub(super) fn json(value: &Value) -> Response {
    new(200, JSON, whole(to_bytes(value)))
}

pub(super) fn text(text: &'static str) -> Response {
    new(200, TEXT, whole(text))
}

pub(super) fn failure(status: &Status) -> Response {
    new(status.code, JSON, whole(to_bytes(&status.to_json())))
}

pub(super) fn with_warnings(mut response: Response, warnings: &[String]) -> Response {
    let mut room = WARNING_BYTES;
    for (index, text) in warnings.iter().enumerate() {
        let Some(left) = room.checked_sub(text.len()) else {
            let rest = format!("{} more warnings are left out", warnings.len() - index);
            response.headers_mut().extend(warning(&rest).map(|value| (WARNING, value)));
            break;
        };
        room = left;
        response.headers_mut().extend(warning(text).map(|value| (WARNING, value)));
    }
    response
}

fn warning(text: &str) -> Option<HeaderValue> {
    let text = printable(text).replace(['\n', '\t'], " ");
    let quoted = text.replace('\\', r"\\").replace('"', "\\\"");
    HeaderValue::from_bytes(format!("299 - \"{quoted}\"").as_bytes()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn warnings_stay_inside_their_headers_and_their_bound() {
        let warnings =
            ["a \"b\"\r\nSet-Cookie: c".to_owned(), "x".repeat(WARNING_BYTES), "y".into()];
        let response = with_warnings(text(""), &warnings);
        let sent: Vec<_> = response.headers().get_all(WARNING).iter().collect();
        assert_eq!(sent.len(), 2);
        let first = String::from_utf8_lossy(sent[0].as_bytes());
        assert!(
            first.starts_with(r#"299 - "a \"b\""#) && first.ends_with("Cookie: c\""),
            "{first}"
        );
        assert_eq!(sent[1], r#"299 - "2 more warnings are left out""#);
    }
}
