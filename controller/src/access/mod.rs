//! Who may do what.

#![allow(dead_code, reason = "the doors are about to call it")]

mod caller;

use skerry_objects::Status;
use skerry_protocol::api::Request;
use skerry_protocol::{Digest, Identity, UserName};

pub(crate) use self::caller::Caller;
use crate::api::{Api, Reply};
use crate::directory::Directory;
use crate::state::State;
use crate::store::Key;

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
    pub(crate) async fn authenticate(
        &self,
        directory: &Directory,
        proof: Proof<'_>,
    ) -> Result<Caller, Status> {
        let Proof::Certificate(der) = proof else { return Err(unauthorized()) };
        match directory.holder(&Digest::of(der)) {
            Some(Identity::User(name)) => self.user(&name).await,
            _ => Err(unauthorized()),
        }
    }

    async fn user(&self, name: &UserName) -> Result<Caller, Status> {
        (name.as_str() == caller::ADMIN).then(Caller::admin).ok_or_else(unauthorized)
    }

    /// For a user whose key the MQTT door has checked.
    pub(crate) async fn call_as(&self, user: &UserName, request: Request) -> Reply {
        match self.user(user).await {
            Ok(caller) => self.call(&caller, request).await,
            Err(status) => status.into(),
        }
    }

    /// Returns whom the request acts as.
    pub(crate) async fn authorize(&self, caller: &Caller, _: &Request) -> Result<Caller, Status> {
        caller.is_master().then(|| caller.clone()).ok_or_else(unauthorized)
    }
}

pub(crate) fn may_apply(_: &State, caller: &Caller, _: &Key) -> Result<(), Status> {
    caller.is_master().then_some(()).ok_or_else(unauthorized)
}
