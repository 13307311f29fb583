//! The HTTPS door, for kubectl and the other Kubernetes clients. It translates HTTP to and from
//! [`Api::call`], and describes the API. What a request means, and who may make it, is decided behind it.

mod absent;
mod accept;
mod client;
mod discovery;
mod listener;
mod openapi;
mod protobuf;
mod proxy;
mod replies;
mod request;
mod response;
mod served;
mod upgrade;
mod views;

use std::time::Duration;

use http::request::Parts;
use hyper::body::{Body, Incoming};
use skerry_objects::Status;
use skerry_protocol::api::{Method, Request};
use tokio::sync::Semaphore;

use self::accept::Accept;
use self::client::Client;
use self::listener::Connection;
pub(crate) use self::listener::serve;
use self::response::Response;
use self::views::Wish;
use crate::api::Api;
use crate::api::connect::{Subresource, Way};
use crate::directory::Directory;

/// Until a response begins, as in Kubernetes. A stream then lasts as long as it likes.
const ANSWER_WITHIN: Duration = Duration::from_secs(60);
/// Requests that hold a large body in memory at once. Others wait their turn.
const BODIES_AT_ONCE: usize = 32;
/// These wait for nobody, so that slow uploads do not hold up ordinary writes.
const SMALL_BODY_BYTES: u64 = 64 << 10;

pub(crate) struct Door {
    api: Api,
    directory: Directory,
    bodies: Semaphore,
    openapi: openapi::Builder,
}

impl Door {
    pub(crate) fn new(api: Api, directory: Directory) -> Self {
        let (bodies, openapi) = (Semaphore::new(BODIES_AT_ONCE), openapi::Builder::default());
        Self { api, directory, bodies, openapi }
    }

    async fn answer(&self, connection: &Connection, http: http::Request<Incoming>) -> Response {
        let late = || {
            let message = format!("the request did not complete within {ANSWER_WITHIN:?}");
            Err(Status::new(504, "Timeout", message))
        };
        let answer = tokio::time::timeout(ANSWER_WITHIN, self.route(connection, http)).await;
        answer.unwrap_or_else(|_| late()).unwrap_or_else(|status| response::failure(&status))
    }

    async fn route(
        &self,
        connection: &Connection,
        http: http::Request<Incoming>,
    ) -> Result<Response, Status> {
        let (mut head, body) = http.into_parts();
        let mut request = request::of(&head)?;
        if let Some(answer) = self.public(&request).await {
            return answer;
        }
        let client = &Client::of(self, connection, &head.headers).await?;
        connection.trust();

        match Subresource::parse(&request.path).map(|it| it.way) {
            Some(Way::Proxy) => {
                return proxy::proxy(client, connection, head, body, &request).await;
            }
            _ if head.method == http::Method::OPTIONS => {
                return Err(request::method_not_allowed(&head.method));
            }
            Some(Way::Exec) => return upgrade::exec(client, connection, &mut head, request).await,
            Some(Way::PortForward) => {
                return upgrade::port_forward(client, connection, &mut head, request).await;
            }
            Some(Way::Log) => {
                return replies::log(client.call(request.clone()).await, &request).await;
            }
            Some(Way::Attach) | None => {}
        }
        if let Some(answer) = self.about(client, &head, &request).await {
            return answer;
        }
        if let Some(answer) = absent::answer(&request) {
            return self.api.authorize(&client.caller, &request).await.and(answer);
        }
        let wish = Wish::of(Accept::of(&head.headers)?, &request, client).await?;
        let is_small = body.size_hint().upper().is_some_and(|size| size <= SMALL_BODY_BYTES);
        let _turn = if is_small {
            None
        } else {
            self.api.authorize(&client.caller, &request).await?;
            self.bodies.acquire().await.ok()
        };
        let warnings = request::read_body(&mut request, body).await?;
        let mut reply = client.call(request.clone()).await;
        reply.warnings.extend(warnings);
        replies::objects(client, request, reply, wish)
    }

    /// What Kubernetes too tells anyone, so that a load balancer needs no credentials.
    async fn public(&self, request: &Request) -> Option<Result<Response, Status>> {
        Some(match (request.method, request.path.trim_end_matches('/')) {
            (Method::Get, "/version") => Ok(response::json(&discovery::version())),
            (Method::Get, "/livez") => Ok(response::text("ok")),
            (Method::Get, "/healthz" | "/readyz") => {
                self.api.engine.read(|_, _| Ok(())).await.map(|()| response::text("ok"))
            }
            _ => return None,
        })
    }

    /// The paths that describe the API or the controller. `None` for any other.
    async fn about(
        &self,
        client: &Client,
        head: &Parts,
        request: &Request,
    ) -> Option<Result<Response, Status>> {
        let path: Vec<_> = request.path.trim_end_matches('/').split('/').skip(1).collect();
        let is_about = matches!(
            path[..],
            ["api" | "apis"] | ["api" | "apis", _] | ["apis", _, _] | ["openapi", ..] | ["metrics"]
        );
        let answer = async {
            self.api.authorize(&client.caller, request).await?;
            match &path[..] {
                _ if request.method != Method::Get => {
                    Err(request::method_not_allowed(&head.method))
                }
                ["metrics"] => {
                    let figures = response::whole(crate::telemetry::render(&self.api).await?);
                    Ok(response::new(200, "text/plain; version=0.0.4; charset=utf-8", figures))
                }
                ["openapi", rest @ ..] => {
                    self.openapi.answer(client.catalog().await?, rest, &head.headers).await
                }
                _ => {
                    let served = served::all(&client.catalog().await?);
                    let document = discovery::document(&served, &path, Accept::of(&head.headers)?);
                    document.ok_or_else(response::not_found)
                }
            }
        };
        if is_about { Some(answer.await) } else { None }
    }
}
