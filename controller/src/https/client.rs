//! The API, as one authenticated caller uses it.

use http::HeaderMap;
use http::header::AUTHORIZATION;
use skerry_objects::{Catalog, Status};
use skerry_protocol::api::Request;

use super::Door;
use super::listener::Connection;
use crate::access::{Caller, Proof};
use crate::api::{Api, Reply};

#[derive(Clone)]
pub(super) struct Client {
    pub api: Api,
    pub caller: Caller,
}

impl Client {
    /// A certificate comes before a token, as in Kubernetes.
    pub(super) async fn of(
        door: &Door,
        connection: &Connection,
        headers: &HeaderMap,
    ) -> Result<Self, Status> {
        let header = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok());
        let token = header.and_then(|value| value.split_once(' '));
        let token = token.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let certificate = connection.certificate.as_deref().map(Proof::Certificate);
        let mut caller = Err(Status::new(401, "Unauthorized", "Unauthorized"));
        for proof in [certificate, token.map(|(_, token)| Proof::Token(token.trim()))] {
            if let (Some(proof), Err(_)) = (proof, &caller) {
                caller = door.api.authenticate(&door.directory, proof).await;
            }
        }
        Ok(Self { api: door.api.clone(), caller: caller? })
    }

    pub(super) async fn call(&self, request: Request) -> Reply {
        self.api.call(&self.caller, request).await
    }

    pub(super) async fn catalog(&self) -> Result<Catalog, Status> {
        self.api.engine.read(|core, _| Ok(core.state.catalog.clone())).await
    }
}
