//! The API, as one authenticated caller uses it.

use http::HeaderMap;
use http::header::AUTHORIZATION;
use skerry_objects::{Catalog, Status};
use skerry_protocol::api::Request;

use super::Door;
use super::listener::Connection;
use crate::access::{Caller, Proof};
use crate::api::{Api, Reply};
use crate::directory::Directory;

#[derive(Clone)]
pub(super) struct Client {
    pub api: Api,
    pub caller: Caller,
    credentials: Credentials,
}

/// What the caller showed. Either may be revoked at any time, so each request checks them.
#[derive(Clone)]
struct Credentials {
    directory: Directory,
    certificate: Option<Vec<u8>>,
    token: Option<String>,
}

impl Client {
    pub(super) async fn of(
        door: &Door,
        connection: &Connection,
        headers: &HeaderMap,
    ) -> Result<Self, Status> {
        let header = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok());
        let token = header.and_then(|value| value.split_once(' '));
        let token = token.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let credentials = Credentials {
            directory: door.directory.clone(),
            certificate: connection.certificate.clone(),
            token: token.map(|(_, token)| token.trim().to_owned()),
        };
        Ok(Self {
            caller: credentials.holder(&door.api).await?,
            api: door.api.clone(),
            credentials,
        })
    }

    pub(super) async fn call(&self, request: Request) -> Reply {
        self.api.call(&self.caller, request).await
    }

    /// For a call that is made long after the HTTP request, on a connection that has switched protocols.
    pub(super) async fn call_later(&self, request: Request) -> Reply {
        match self.credentials.holder(&self.api).await {
            Ok(caller) => self.api.call(&caller, request).await,
            Err(status) => status.into(),
        }
    }

    pub(super) async fn catalog(&self) -> Result<Catalog, Status> {
        self.api.engine.read(|core, _| Ok(core.state.catalog.clone())).await
    }
}

impl Credentials {
    /// A certificate comes before a token, as in Kubernetes.
    async fn holder(&self, api: &Api) -> Result<Caller, Status> {
        let certificate = self.certificate.as_deref().map(Proof::Certificate);
        let mut outcome = Err(Status::new(401, "Unauthorized", "Unauthorized"));
        for proof in [certificate, self.token.as_deref().map(Proof::Token)] {
            if let (Some(proof), Err(_)) = (proof, &outcome) {
                outcome = api.authenticate(&self.directory, proof).await;
            }
        }
        outcome
    }
}
