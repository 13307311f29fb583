//! `proxy`: an HTTP request to a pod, over a connection that the API opens.

use std::io;

use http::header::{self, CONNECTION, CONTENT_SECURITY_POLICY, LOCATION, UPGRADE};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, Uri};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use skerry_objects::Status;
use skerry_protocol::api::Request;

use super::Client;
use super::listener::Connection;
use super::response::Response;
use super::upgrade::words;

/// Those of `/api/v1/namespaces/NS/pods/NAME/proxy`, with the empty one at the start.
const PREFIX_SEGMENTS: usize = 8;
/// A pod's page gets an origin of its own, so that it cannot call the API as whoever views it.
const SANDBOX: &str = "sandbox allow-downloads allow-forms allow-scripts";
const HOP_BY_HOP: [HeaderName; 7] = [
    CONNECTION,
    UPGRADE,
    header::TE,
    header::TRAILER,
    header::PROXY_AUTHENTICATE,
    header::PROXY_AUTHORIZATION,
    HeaderName::from_static("keep-alive"),
];

pub(super) async fn proxy(
    client: &Client,
    connection: &Connection,
    mut head: Parts,
    body: Incoming,
    request: &Request,
) -> Result<Response, Status> {
    let (prefix, uri) = split(&head.uri).ok_or_else(Status::unknown_route)?;
    let duplex = client.api.proxy(&client.caller, request).await?;
    let failed = |error: hyper::Error| {
        Status::new(503, "ServiceUnavailable", format!("the pod gave no HTTP answer: {error}"))
    };
    let (mut sender, driver) =
        hyper::client::conn::http1::handshake(TokioIo::new(duplex)).await.map_err(failed)?;
    // It ends when the response is dropped.
    tokio::spawn(client.until_revoked(driver.with_upgrades()));

    let near = head.extensions.remove::<OnUpgrade>();
    end_to_end(&mut head.headers);
    remove_credentials(&mut head.headers);
    head.headers
        .extend(prefix.parse().ok().map(|it| (HeaderName::from_static("x-forwarded-prefix"), it)));
    head.uri = uri;
    let mut answer =
        sender.send_request(http::Request::from_parts(head, body)).await.map_err(failed)?;

    if let Some(near) = near.filter(|_| answer.status() == StatusCode::SWITCHING_PROTOCOLS) {
        let far = hyper::upgrade::on(&mut answer);
        connection.after_upgrade(client.until_revoked(async move {
            if let Ok((near, far)) = tokio::try_join!(near, far) {
                let (mut near, mut far) = (TokioIo::new(near), TokioIo::new(far));
                let _ = tokio::io::copy_bidirectional(&mut near, &mut far).await;
            }
        }));
    }
    *answer.version_mut() = http::Version::HTTP_11;
    let headers = answer.headers_mut();
    end_to_end(headers);
    headers.append(CONTENT_SECURITY_POLICY, HeaderValue::from_static(SANDBOX));
    let location = headers.get(LOCATION).and_then(|location| location.to_str().ok());
    let local = location
        .filter(|it| it.starts_with('/') && !it.starts_with("//") && !it.starts_with(&prefix));
    if let Some(location) = local.and_then(|path| format!("{prefix}{path}").parse().ok()) {
        headers.insert(LOCATION, location);
    }
    Ok(answer.map(|body| body.map_err(io::Error::other).boxed_unsync()))
}

/// The part of the path that names the pod, and what the pod is asked for, still encoded.
fn split(uri: &Uri) -> Option<(String, Uri)> {
    let mut segments = uri.path().splitn(PREFIX_SEGMENTS + 1, '/');
    let prefix = segments.by_ref().take(PREFIX_SEGMENTS).collect::<Vec<_>>().join("/");
    let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    let rest = format!("/{}{query}", segments.next().unwrap_or_default());
    prefix.ends_with("/proxy").then_some((prefix, rest.parse().ok()?))
}

/// Removes what is about one connection only, but keeps a wish to switch protocols.
fn end_to_end(headers: &mut HeaderMap) {
    let upgrade = headers.get(UPGRADE).cloned();
    let named: Vec<HeaderName> = words(headers, CONNECTION).flat_map(str::parse).collect();
    for name in named.iter().chain(&HOP_BY_HOP) {
        headers.remove(name);
    }
    if let Some(upgrade) = upgrade {
        headers.extend([(UPGRADE, upgrade), (CONNECTION, HeaderValue::from_static("upgrade"))]);
    }
}

fn remove_credentials(headers: &mut HeaderMap) {
    let secret = |name: &&HeaderName| {
        *name == header::AUTHORIZATION || name.as_str().starts_with("impersonate-")
    };
    for name in headers.keys().filter(secret).cloned().collect::<Vec<_>>() {
        headers.remove(name);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pod_gets_the_rest_of_the_url_as_it_was_written() {
        let prefix = "/api/v1/namespaces/a/pods/b:80/proxy";
        for (rest, expected) in
            [("", "/"), ("?a=b", "/?a=b"), ("/x%2Fy//z/?q=%20", "/x%2Fy//z/?q=%20")]
        {
            let (start, uri) = split(&format!("{prefix}{rest}").parse().unwrap()).unwrap();
            assert_eq!((start.as_str(), uri.to_string().as_str()), (prefix, expected));
        }
        assert_eq!(split(&"/api/v1/namespaces/a/pods/b%2Fproxy/x".parse().unwrap()), None);
    }

    #[test]
    fn the_pod_gets_no_credentials() {
        let sent = ["authorization", "impersonate-user", "proxy-authorization", "x-hop", "accept"];
        let mut headers: HeaderMap =
            sent.into_iter().map(|name| (name.parse().unwrap(), HeaderValue::from(1))).collect();
        headers.insert(CONNECTION, HeaderValue::from_static("close, X-Hop"));
        end_to_end(&mut headers);
        remove_credentials(&mut headers);
        assert_eq!(headers.keys().collect::<Vec<_>>(), ["accept"]);
    }
}
