//! The HTTPS door, for Kubernetes clients and the dashboard. It translates HTTP to and from
//! [`Api::call`], and describes the API. What a request means, and who may make it, is decided behind it.

mod absent;
mod accept;
mod client;
mod dashboard;
mod discovery;
mod limits;
mod listener;
mod openapi;
mod protobuf;
mod proxy;
mod replies;
mod request;
mod response;
mod served;
mod telemetry;
mod upgrade;
mod views;

use http::request::Parts;
use hyper::body::{Body, Incoming};
use skerry_objects::Status;
use skerry_protocol::api::{Method, Request};
use tokio::sync::{Semaphore, SemaphorePermit, mpsc};

use self::accept::Accept;
use self::client::Client;
pub use self::limits::Limits;
use self::limits::Seats;
use self::listener::Connection;
pub(crate) use self::listener::{Wrapping, serve};
use self::response::Response;
use self::views::Wish;
use crate::api::connect::{Subresource, Way};
use crate::api::{Api, Pace};
use crate::audit::Origin;
use crate::broker::Visitor;
use crate::directory::Directory;

/// Requests that hold a large body in memory at once. Others wait their turn.
const BODIES_AT_ONCE: usize = 32;
/// These wait for nobody, so that slow uploads do not hold up ordinary writes.
const SMALL_BODY_BYTES: u64 = 64 << 10;

pub(crate) struct Door {
    api: Api,
    directory: Directory,
    limits: Limits,
    seats: Seats,
    /// By address.
    strangers: Pace,
    bodies: Semaphore,
    openapi: openapi::Builder,
    /// The embedded one.
    broker: Option<mpsc::Sender<Visitor>>,
}

impl Door {
    pub(crate) fn new(
        api: Api,
        directory: Directory,
        limits: Limits,
        broker: Option<mpsc::Sender<Visitor>>,
    ) -> Self {
        let (bodies, openapi) = (Semaphore::new(BODIES_AT_ONCE), openapi::Builder::default());
        let (seats, strangers) = (Seats::default(), Pace::new(limits.stranger_requests_a_second));
        Self { api, directory, limits, seats, strangers, bodies, openapi, broker }
    }

    async fn answer(&self, connection: &Connection, http: http::Request<Incoming>) -> Response {
        let within = self.limits.answer_within;
        let late = || {
            let message = format!("the request did not complete within {within:?}");
            Err(Status::new(504, "Timeout", message))
        };
        let answer = tokio::time::timeout(within, self.route(connection, http)).await;
        answer.unwrap_or_else(|_| late()).unwrap_or_else(|status| response::failure(&status))
    }

    async fn route(
        &self,
        connection: &Connection,
        http: http::Request<Incoming>,
    ) -> Result<Response, Status> {
        let (mut head, body) = http.into_parts();
        let mut request = request::of(&head)?;
        if let Some(answer) = self.public(connection, &request).await {
            return answer;
        }
        if request.path == skerry_io::websocket::PATH {
            return upgrade::mqtt(self.broker.as_ref(), connection, &mut head);
        }
        if dashboard::concerns(&head, &request) {
            return dashboard::answer(self, connection, &head, &request, body).await;
        }
        let client = &self.admit(connection, &head, &request).await?;

        match Subresource::parse(&request.path).map(|it| it.way) {
            Some(Way::Proxy) => {
                let answer = async {
                    self.api.take_turn(&client.caller).await?;
                    proxy::proxy(client, connection, head, body, &request).await
                };
                return recorded(client, &request, answer.await).await;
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
            return recorded(client, &request, answer).await;
        }
        if let Some(answer) = absent::answer(&request) {
            let answer = self.allow(client, &request).await.and(answer);
            return recorded(client, &request, answer).await;
        }
        let (wish, warnings, _turn) = match self.receive(client, &head, &mut request, body).await {
            Ok(received) => received,
            Err(status) => return recorded(client, &request, Err(status)).await,
        };
        let mut reply = client.call(request.clone()).await;
        reply.warnings.extend(warnings);
        replies::objects(client, request, reply, wish)
    }

    /// Finds out who is calling, and whether there is room for them.
    async fn admit(
        &self,
        connection: &Connection,
        head: &Parts,
        request: &Request,
    ) -> Result<Client, Status> {
        let origin = Origin::Https(connection.address);
        let (user, refusal) = match Client::of(self, connection, &head.headers).await {
            Ok(mut client) => {
                client.api.origin = origin;
                match connection.seat(self, &client.caller) {
                    Ok(()) => return Ok(client),
                    Err(refusal) => (client.caller.name.clone(), refusal),
                }
            }
            Err(refusal) => {
                let turn = self.strangers.turn(&connection.address.to_string()).await;
                (String::new(), turn.err().unwrap_or(refusal))
            }
        };
        Api { origin, ..self.api.clone() }.record(&user, request, refusal.code).await;
        Err(refusal)
    }

    /// What [`Api::call`] asks first, for a request that the door answers by itself.
    async fn allow(&self, client: &Client, request: &Request) -> Result<(), Status> {
        self.api.take_turn(&client.caller).await?;
        self.api.authorize(&client.caller, request).await.map(drop)
    }

    /// Reads the body. Returns warnings about it, and the turn that a large one holds.
    async fn receive(
        &self,
        client: &Client,
        head: &Parts,
        request: &mut Request,
        body: Incoming,
    ) -> Result<(Wish, Vec<String>, Option<SemaphorePermit<'_>>), Status> {
        let wish = Wish::of(Accept::of(&head.headers)?, request, client).await?;
        let is_small = body.size_hint().upper().is_some_and(|size| size <= SMALL_BODY_BYTES);
        let turn = if is_small {
            None
        } else {
            self.allow(client, request).await?;
            self.bodies.acquire().await.ok()
        };
        Ok((wish, request::read_body(request, body).await?, turn))
    }

    /// What Kubernetes too tells anyone, so that a load balancer needs no credentials.
    async fn public(
        &self,
        connection: &Connection,
        request: &Request,
    ) -> Option<Result<Response, Status>> {
        let path = request.path.trim_end_matches('/');
        let is_public = request.method == Method::Get
            && matches!(path, "/version" | "/livez" | "/healthz" | "/readyz");
        let answer = async {
            self.strangers.turn(&connection.address.to_string()).await?;
            match path {
                "/version" => Ok(response::json(&discovery::version())),
                "/livez" => Ok(response::text("ok")),
                _ => self.api.engine.read(|_, _| Ok(())).await.map(|()| response::text("ok")),
            }
        };
        if is_public { Some(answer.await) } else { None }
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
            self.allow(client, request).await?;
            match &path[..] {
                _ if request.method != Method::Get => {
                    Err(request::method_not_allowed(&head.method))
                }
                ["metrics"] => {
                    let figures = response::whole(telemetry::render(&self.api).await?);
                    Ok(response::new(200, "text/plain; version=0.0.4; charset=utf-8", figures))
                }
                ["openapi", rest @ ..] => {
                    self.openapi.answer(client.catalog().await?, rest, &head.headers).await
                }
                _ => {
                    let served = served::all(&client.catalog().await?);
                    let document = discovery::document(&served, &path, Accept::of(&head.headers)?);
                    document.ok_or_else(Status::unknown_route)
                }
            }
        };
        if is_about { Some(answer.await) } else { None }
    }
}

/// Gives the audit log an answer that did not come from [`Api::call`].
async fn recorded(
    client: &Client,
    request: &Request,
    answer: Result<Response, Status>,
) -> Result<Response, Status> {
    let code = answer.as_ref().map_or_else(|status| status.code, |it| it.status().as_u16());
    client.api.record(&client.caller.name, request, code).await;
    answer
}

#[cfg(test)]
mod tests;
