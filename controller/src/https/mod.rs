//! The HTTPS door, for kubectl and the other Kubernetes clients. It translates HTTP to and from
//! [`Api::call`], and describes the API. What a request means is decided behind it.

mod accept;
mod discovery;
mod listener;
mod lists;
mod request;
mod response;
mod views;

use std::time::Duration;

use http::header::AUTHORIZATION;
use http::request::Parts;
use hyper::body::Incoming;
use skerry_objects::Status;
use skerry_protocol::api::{Method, Request};
use tokio::sync::Semaphore;

use self::accept::Accept;
use self::listener::Connection;
pub(crate) use self::listener::serve;
use self::response::Response;
use crate::access::{Caller, Proof};
use crate::api::{Api, Reply};
use crate::directory::Directory;

/// Until a response begins, as in Kubernetes. A stream then lasts as long as it likes.
const ANSWER_WITHIN: Duration = Duration::from_secs(60);
/// Requests that hold a body in memory at once. Others wait their turn.
const BODIES_AT_ONCE: usize = 32;

pub(crate) struct Door {
    api: Api,
    directory: Directory,
    bodies: Semaphore,
}

/// The API, as one authenticated caller uses it.
#[derive(Clone)]
struct Client {
    api: Api,
    caller: Caller,
}

impl Client {
    async fn call(&self, request: Request) -> Reply {
        self.api.call(&self.caller, request).await
    }
}

impl Door {
    pub(crate) fn new(api: Api, directory: Directory) -> Self {
        Self { api, directory, bodies: Semaphore::new(BODIES_AT_ONCE) }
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
        let (head, body) = http.into_parts();
        let mut request = request::of(&head)?;
        if let Some(answer) = self.public(&request).await {
            return answer;
        }
        let client = &self.authenticate(connection, &head).await?;
        connection.trust();

        let accept = Accept::of(&head.headers)?;
        if let Some(answer) = discovery::answer(&request, accept) {
            return answer;
        }
        let _turn = match request.method {
            Method::Get => None,
            _ => self.bodies.acquire().await.ok(),
        };
        let warnings = request::read_body(&mut request, body).await?;
        let view = views::View::of(accept, &request)?;
        let mut reply = client.call(request.clone()).await;
        reply.warnings.extend(warnings);
        lists::respond(client, request, reply, view)
    }

    /// A certificate comes before a token, as in Kubernetes. Either may be revoked between two requests.
    async fn authenticate(&self, connection: &Connection, head: &Parts) -> Result<Client, Status> {
        let header = head.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok());
        let token = header.and_then(|value| value.split_once(' '));
        let token = token.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let certificate = connection.certificate.as_deref().map(Proof::Certificate);
        let mut refusal = Status::new(401, "Unauthorized", "Unauthorized");
        for proof in [certificate, token.map(|(_, token)| Proof::Token(token.trim()))] {
            let Some(proof) = proof else { continue };
            match self.api.authenticate(&self.directory, proof).await {
                Ok(caller) => return Ok(Client { api: self.api.clone(), caller }),
                Err(status) => refusal = status,
            }
        }
        Err(refusal)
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
}
