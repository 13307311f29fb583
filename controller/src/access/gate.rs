//! What every door asks before a request is served: who is this, and may they?

use std::sync::Arc;
use std::time::Instant;

use skerry_io::Piece;
use skerry_objects::{Kind, Status};
use skerry_protocol::api::{Method, Request};
use skerry_protocol::{Digest, Identity, UserName};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::action::{Action, Resource};
use super::caller::{ADMIN, AUTHENTICATED, Basis, Caller, account_of};
use super::tokens::Claims;
use super::{Index, LOGINS_PATH, tokens};
use crate::api::{APPLY_PATH, Api, Reply};
use crate::directory::{Directory, Pass};
use crate::state::State;
use crate::store::Key;
use crate::view::View;

/// A check takes a turn of the core, so what has gathered meanwhile shares the next.
const PIECES_IN_A_CHECK: usize = 64;

/// What a client of the HTTPS door shows.
#[derive(Clone, Copy)]
pub(crate) enum Proof<'a> {
    /// In DER. TLS has proved that the client holds its key.
    Certificate(&'a [u8]),
    Token(&'a str),
}

fn unauthorized() -> Status {
    Status::new(401, "Unauthorized", "Unauthorized")
}

impl Api {
    /// With what is cancelled when a user's keys are revoked.
    pub(crate) async fn authenticate(
        &self,
        directory: &Directory,
        proof: Proof<'_>,
    ) -> Result<(Caller, CancellationToken), Status> {
        match proof {
            Proof::Certificate(der) => match directory.by_certificate(&Digest::of(der)) {
                Some(Pass { identity: Identity::User(name), revoked }) => {
                    Ok((self.user(&name).await?, revoked))
                }
                _ => Err(unauthorized()),
            },
            Proof::Token(token) => {
                if let Some(session) = self.logins.session(token, Instant::now()) {
                    return Ok(session);
                }
                let claims = tokens::open(token, &self.trust.authority);
                let claims = Arc::new(claims.map_err(|_| unauthorized())?);
                let caller = self
                    .engine
                    .read(move |core, _| holder(&core.state, &claims).ok_or_else(unauthorized));
                Ok((caller.await?, CancellationToken::new()))
            }
        }
    }

    async fn user(&self, name: &UserName) -> Result<Caller, Status> {
        if name.as_str() == ADMIN {
            return Ok(Caller::admin());
        }
        let key = Key::cluster(Kind::User, name.as_str());
        self.engine.read(move |core, _| user(&core.state.view, &key).ok_or_else(unauthorized)).await
    }

    /// For a user whose key the MQTT door has checked.
    pub(crate) async fn call_as(&self, user: &UserName, request: Request) -> Reply {
        match self.user(user).await {
            Ok(caller) => self.call(&caller, request).await,
            Err(status) => status.into(),
        }
    }

    /// Returns whom the request acts as.
    pub(crate) async fn authorize(
        &self,
        caller: &Caller,
        request: &Request,
    ) -> Result<Caller, Status> {
        if caller.basis.is_none() && caller.is_master() && !impersonates(request) {
            return Action::of(request).map(|_| caller.clone());
        }
        let (caller, request) = (caller.clone(), request.clone());
        self.engine.read(move |core, _| authorize(&core.state, &caller, &request)).await
    }

    /// Passes on a watch or a log for as long as its request would still be allowed.
    pub(crate) fn while_allowed(
        &self,
        caller: &Caller,
        request: Request,
        mut source: mpsc::Receiver<Piece>,
    ) -> mpsc::Receiver<Piece> {
        if caller.basis.is_none() && !impersonates(&request) {
            return source;
        }
        let (api, caller, (sink, guarded)) = (self.clone(), caller.clone(), mpsc::channel(1));
        tokio::spawn(async move {
            loop {
                let mut pieces = Vec::new();
                tokio::select! {
                    count = source.recv_many(&mut pieces, PIECES_IN_A_CHECK) => (count > 0).then_some(())?,
                    () = sink.closed() => return None,
                }
                if let Err(refusal) = api.authorize(&caller, &request).await {
                    return sink.send(Err(refusal.message)).await.ok();
                }
                for piece in pieces {
                    sink.send(piece).await.ok()?;
                }
            }
        });
        guarded
    }
}

pub(super) fn user(view: &View, key: &Key) -> Option<Caller> {
    let meta = &view.objects.get(key).filter(|entry| !entry.meta.deleting)?.meta;
    let user = Caller::user(&key.name, &meta.uid, view.access.users.get(&key.name)?.clone());
    Some(Caller { basis: Some(Basis::User), ..user })
}

fn holder(state: &State, claims: &Arc<Claims>) -> Option<Caller> {
    let holder = claims.holder(state, &[tokens::AUDIENCE]).ok()?;
    Some(Caller { basis: Some(Basis::Token(claims.clone())), ..holder })
}

/// The caller as of now, unless it has been revoked.
fn renewed(state: &State, caller: &Caller) -> Option<Caller> {
    match &caller.basis {
        None => Some(caller.clone()),
        Some(Basis::Token(claims)) => holder(state, claims),
        Some(Basis::User) => user(&state.view, &Key::cluster(Kind::User, &caller.name))
            .filter(|now| now.uid == caller.uid),
    }
}

fn impersonates(request: &Request) -> bool {
    request.headers.iter().any(|(name, _)| name.starts_with("impersonate-"))
}

pub(crate) fn authorize(
    state: &State,
    caller: &Caller,
    request: &Request,
) -> Result<Caller, Status> {
    let (index, mut caller) =
        (&state.view.access, renewed(state, caller).ok_or_else(unauthorized)?);
    if (request.method, &*request.path) == (Method::Post, LOGINS_PATH) {
        // The session would outlast the right to impersonate.
        let why = "a login link is for its own user, and cannot be made as another";
        return if impersonates(request) { Err(Status::forbidden(why)) } else { Ok(caller) };
    }
    if impersonates(request) {
        caller = impersonated(index, &caller, request)?;
    }
    // It has no permission of its own: each of its objects is checked.
    if (request.method, &*request.path) != (Method::Post, APPLY_PATH) {
        index.demand(&caller, Action::of(request)?)?;
    }
    Ok(caller)
}

fn impersonated(index: &Index, caller: &Caller, request: &Request) -> Result<Caller, Status> {
    let name = request.header("impersonate-user").find(|name| !name.is_empty());
    let name = name.ok_or_else(|| {
        Status::bad_request("to impersonate a group, a uid or extra fields, impersonate a user too")
    })?;
    let groups: Vec<String> = request.header("impersonate-group").map(str::to_owned).collect();
    may_be(index, caller, name, &groups)?;
    let is_anonymous =
        name == "system:anonymous" || groups.iter().any(|it| it == "system:unauthenticated");
    let mut other = match account_of(name) {
        Some((namespace, name)) if groups.is_empty() => Caller::account(namespace, name, ""),
        _ => Caller::user(name, "", groups),
    };
    if is_anonymous {
        other.groups.retain(|group| group != AUTHENTICATED);
    }
    for (header, name) in &request.headers {
        let detail = Resource { group: "authentication.k8s.io", name, ..Resource::default() };
        if header == "impersonate-uid" {
            index.demand(caller, Resource { plural: "uids", ..detail }.to("impersonate"))?;
            other.uid.clone_from(name);
        } else if let Some(key) = header.strip_prefix("impersonate-extra-") {
            let key = percent_encoding::percent_decode_str(key).decode_utf8_lossy().into_owned();
            let extra = Resource { plural: "userextras", subresource: &key, ..detail };
            index.demand(caller, extra.to("impersonate"))?;
            other.extra.entry(key).or_default().push(name.clone());
        }
    }
    Ok(other)
}

/// Whether the caller may act as this user in these groups.
pub(super) fn may_be(
    index: &Index,
    caller: &Caller,
    name: &str,
    groups: &[String],
) -> Result<(), Status> {
    let user = match account_of(name) {
        Some((namespace, name)) => {
            Resource { plural: "serviceaccounts", namespace, name, ..Resource::default() }
        }
        None => Resource { plural: "users", name, ..Resource::default() },
    };
    let groups =
        groups.iter().map(|name| Resource { plural: "groups", name, ..Resource::default() });
    [user].into_iter().chain(groups).try_for_each(|it| index.demand(caller, it.to("impersonate")))
}
