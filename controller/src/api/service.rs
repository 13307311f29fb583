//! The API as the doors call it: sends each request to the core, the image store or a device.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use skerry_objects::Status;
use skerry_protocol::Digest;
use skerry_protocol::api::{Method, Request};
use tokio::sync::Semaphore;

use super::route::Route;
use super::upload::place;
use super::{Content, Pace, Reply, body, bundles, connect, dashboard, metrics, number, restore};
use crate::access::{Caller, Logins, Question};
use crate::audit::{self, Audit, Origin};
use crate::backup::{self, Backups};
use crate::engine::Engine;
use crate::gateway::GatewayHandle;
use crate::images::{Blobs, Signers};
use crate::trust::{self, Desk};
use crate::upkeep;

#[derive(Clone)]
pub(crate) struct Api {
    pub engine: Engine,
    pub gateway: GatewayHandle,
    pub blobs: Blobs,
    pub agents: Blobs,
    pub signers: Signers,
    pub backups: Backups,
    /// Bundles are made one at a time, since each takes a core and an image's worth of memory.
    pub exports: Arc<Semaphore>,
    pub audit: Audit,
    /// Of the requests that are made through this copy.
    pub origin: Origin,
    /// One for both doors.
    pub pace: Arc<Pace>,
    pub trust: Arc<Desk>,
    pub logins: Logins,
}

impl Api {
    pub(crate) async fn call(&self, caller: &Caller, request: Request) -> Reply {
        if !audit::concerns(&request) {
            return self.answer(caller, request).await;
        }
        // A task of its own, so that a client cannot keep a write out of the log by hanging up.
        let (api, caller) = (self.clone(), caller.clone());
        let recorded = tokio::spawn(async move {
            let reply = api.answer(&caller, request.clone()).await;
            let body =
                if let Content::Whole(it) = &reply.content { it.clone() } else { Bytes::new() };
            api.audit.record(api.origin, &caller.name, &request, (reply.code, body)).await;
            reply
        });
        let failed = |_| Status::new(500, "InternalError", "the request was cut short").into();
        recorded.await.unwrap_or_else(failed)
    }

    /// Holds a caller to its rate. As in Kubernetes, nothing holds back the administrators.
    pub(crate) async fn take_turn(&self, caller: &Caller) -> Result<(), Status> {
        if caller.is_master() { Ok(()) } else { self.pace.turn(&caller.name).await }
    }

    /// For a request that a door has answered without [`Api::call`].
    pub(crate) async fn record(&self, user: &str, request: &Request, code: u16) {
        self.audit.record(self.origin, user, request, (code, Bytes::new())).await;
    }

    async fn answer(&self, caller: &Caller, request: Request) -> Reply {
        let reply = async {
            self.take_turn(caller).await?;
            self.route(self.authorize(caller, &request).await?, request.clone()).await
        };
        match reply.await.unwrap_or_else(Reply::from) {
            Reply { content: Content::Stream(pieces), code, warnings } => {
                let content = Content::Stream(self.while_allowed(caller, request, pieces));
                Reply { code, warnings, content }
            }
            reply => reply,
        }
    }

    async fn route(&self, caller: Caller, request: Request) -> Result<Reply, Status> {
        if let Some(subresource) = connect::Subresource::parse(&request.path) {
            return subresource.answer(self, &request).await;
        }
        if let Some(usage) = metrics::Wanted::parse(&request.path) {
            return usage.answer(self, &request).await;
        }
        if (request.method, &*request.path) == (Method::Get, audit::PATH) {
            let wanted = audit::Wanted {
                since: number(&request, "sinceSeconds")?.map(Duration::from_secs),
                user: request.param("user").map(str::to_owned),
                namespace: request.param("namespace").map(str::to_owned),
                tail: number(&request, "tailLines")?,
            };
            return self.audit.read(wanted).map(Reply::stream);
        }
        if let Some(answer) = dashboard::answer(self, &caller, &request).await {
            return answer;
        }
        if let Some(answer) = upkeep::answer(self, &request).await {
            return answer;
        }
        if let Some(answer) = bundles::answer(self, &request).await {
            return answer;
        }
        if let Some(answer) = trust::answer(self, &request).await {
            return answer;
        }
        if let Some(question) = Question::of(&request) {
            let asked = body(&request)?;
            let answer = self.engine.read(move |core, _| {
                question.answer(&core.state, &core.authority, &caller, &asked)
            });
            return Ok(Reply::json(201, &answer.await?));
        }
        match (request.method, Route::parse(&request.path)?) {
            (Method::Get | Method::Put, Route::Blob(digest)) => self.blob(digest, request).await,
            (Method::Get, Route::Backup) => {
                let (pieces, warnings) = backup::take(self).await?;
                Ok(Reply { warnings, ..Reply::stream(pieces) })
            }
            (Method::Get, Route::Preview) => restore::preview(self, &request).await,
            (Method::Post, Route::Resume) => restore::resume(self).await,
            (_, route) => self.objects(caller, route, request).await,
        }
    }

    async fn blob(&self, digest: Digest, request: Request) -> Result<Reply, Status> {
        let is_piece = request.method == Method::Put && !request.flag("signature");
        let piece = is_piece.then(|| place(&request)).transpose()?;
        Ok(Reply::json(200, &self.upload(digest, piece, request).await?))
    }
}
