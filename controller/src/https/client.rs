//! The API, as one authenticated caller uses it.

use http::HeaderMap;
use http::header::AUTHORIZATION;
use skerry_io::Piece;
use skerry_objects::{Catalog, Status};
use skerry_protocol::api::Request;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::Door;
use super::listener::Connection;
use crate::access::{Caller, Proof};
use crate::api::{Api, Content, Reply};

#[derive(Clone)]
pub(super) struct Client {
    pub api: Api,
    pub caller: Caller,
    revoked: CancellationToken,
}

pub(super) fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}

impl Client {
    /// A certificate comes before a token, as in Kubernetes.
    pub(super) async fn of(
        door: &Door,
        connection: &Connection,
        headers: &HeaderMap,
    ) -> Result<Self, Status> {
        let certificate = connection.certificate.as_deref().map(Proof::Certificate);
        let mut caller = Err(Status::new(401, "Unauthorized", "Unauthorized"));
        for proof in [certificate, bearer(headers).map(Proof::Token)] {
            if let (Some(proof), Err(_)) = (proof, &caller) {
                caller = door.api.authenticate(&door.directory, proof).await;
            }
        }
        let (caller, revoked) = caller?;
        Ok(Self { api: door.api.clone(), caller, revoked })
    }

    pub(super) async fn call(&self, request: Request) -> Reply {
        let mut reply = self.api.call(&self.caller, request).await;
        if let Content::Stream(source) = &mut reply.content {
            let (sink, guarded) = mpsc::channel(1);
            tokio::spawn(self.clone().pass_on(std::mem::replace(source, guarded), sink));
        }
        reply
    }

    async fn pass_on(self, mut source: mpsc::Receiver<Piece>, sink: mpsc::Sender<Piece>) {
        let flow = async {
            while let Some(piece) = source.recv().await
                && sink.send(piece).await.is_ok()
            {}
        };
        tokio::select! {
            biased;
            () = self.revoked.cancelled() => {}
            () = sink.closed() => return,
            () = flow => return,
        }
        drop(source);
        let _ = sink.send(Err("the user's keys have been revoked".into())).await;
    }

    /// For a connection into a pod, which ends when the caller's keys are revoked.
    pub(super) fn until_revoked<F: Future>(&self, work: F) -> impl Future<Output = ()> + use<F> {
        let work = self.revoked.clone().run_until_cancelled_owned(work);
        async move { drop(work.await) }
    }

    pub(super) async fn catalog(&self) -> Result<Catalog, Status> {
        self.api.engine.read(|core, _| Ok(core.state.catalog.clone())).await
    }
}
