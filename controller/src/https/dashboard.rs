//! The dashboard's files, which anyone may read, and the beginning and end of its sessions.

use std::time::Instant;

use http::HeaderValue;
use http::header::{ACCEPT, CONTENT_SECURITY_POLICY, LOCATION};
use http::request::Parts;
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use serde_json::json;
use skerry_objects::Status;
use skerry_protocol::api::{Method, Request};

use super::Door;
use super::client::bearer;
use super::listener::Connection;
use super::response::{self, Response};
use crate::access::{LOGINS_PATH, Logins};
use crate::api::Api;
use crate::audit::Origin;

const ROOT: &str = "/dashboard/";
const SESSION: &str = "/dashboard/session";
const MAX_CODE_BYTES: usize = 256;
/// Nothing comes from elsewhere, no other page frames it, and the browser refuses to make markup of any text.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'";

macro_rules! files {
    ($($name:literal)*) => { &[$(($name, include_str!(concat!("../../dashboard/", $name)))),*] };
}

const FILES: &[(&str, &str)] = files!(
    "api.js" "app.js" "device.js" "dom.js" "fleet.js" "grid.js" "icon.svg" "index.html" "live.js"
    "log.js" "plot.js" "pods.js" "rollout.js" "style.css" "table.js" "words.js" "workload.js" "workloads.js"
);

/// A browser that asks for `/` is led here. Other clients get there what they get of Kubernetes.
pub(super) fn concerns(head: &Parts, request: &Request) -> bool {
    match &*request.path {
        "/" => head.headers.get(ACCEPT).is_some_and(|it| it.as_bytes().starts_with(b"text/html")),
        LOGINS_PATH => bearer(&head.headers).is_some_and(Logins::is_session),
        path => path == ROOT.trim_end_matches('/') || path.starts_with(ROOT),
    }
}

pub(super) async fn answer(
    door: &Door,
    connection: &Connection,
    head: &Parts,
    request: &Request,
    body: Incoming,
) -> Result<Response, Status> {
    match (request.method, &*request.path) {
        (Method::Post, SESSION) => {
            door.strangers.turn(&connection.address.to_string()).await?;
            let code = Limited::new(body, MAX_CODE_BYTES).collect().await;
            let code =
                code.map_err(|_| Status::bad_request("the body is not the code of a link"))?;
            let session = door.api.logins.redeem(&code.to_bytes(), Instant::now());
            let (user, code) = session.as_ref().map_or_else(|it| ("", it.code), |it| (&*it.1, 200));
            let origin = Origin::Https(connection.address);
            Api { origin, ..door.api.clone() }.record(user, request, code).await;
            session.map(|(token, user)| response::json(&json!({ "token": token, "user": user })))
        }
        (Method::Delete, SESSION) => {
            let session =
                bearer(&head.headers).and_then(|it| door.api.logins.session(it, Instant::now()));
            session.inspect(|(_, ended)| ended.cancel());
            Ok(response::text("ok"))
        }
        (_, LOGINS_PATH) => {
            Err(Status::forbidden("a session cannot prolong itself; run `skerry dashboard`"))
        }
        (Method::Get, path) => path.strip_prefix(ROOT).map_or_else(|| Ok(redirect()), file),
        _ => Err(super::request::method_not_allowed(&head.method)),
    }
}

fn redirect() -> Response {
    let mut response = response::new(302, response::TEXT, response::whole(""));
    response.headers_mut().insert(LOCATION, HeaderValue::from_static(ROOT));
    response
}

fn file(name: &str) -> Result<Response, Status> {
    let name = if name.is_empty() { "index.html" } else { name };
    let (_, text) = FILES.iter().find(|(it, _)| *it == name).ok_or_else(Status::unknown_route)?;
    let content_type = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    let mut response = response::new(200, content_type, response::whole(*text));
    response.headers_mut().insert(CONTENT_SECURITY_POLICY, HeaderValue::from_static(POLICY));
    Ok(response)
}
