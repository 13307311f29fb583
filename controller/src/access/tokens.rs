//! The tokens of service accounts. None is stored: each is signed, and holds for as long as the
//! objects that it names are the very same.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use skerry_objects::{Kind, Problem, Status};
use skerry_protocol::keys::{Signable, Signed};
use skerry_protocol::{decode, encode};

use super::Caller;
use crate::authority::Authority;
use crate::json::Json;
use crate::state::State;
use crate::state::remove::{Propagation, delete_object};
use crate::store::Key;

/// Whom a token is for, unless it was asked for another.
pub(super) const AUDIENCE: &str = "https://kubernetes.default.svc";
/// Lets a scanner for leaked secrets find one.
const PREFIX: &str = "skerry-sa.";
const SECRET_TYPE: &str = "kubernetes.io/service-account-token";
const ACCOUNT_NAME: &str = "kubernetes.io/service-account.name";
const ACCOUNT_UID: &str = "kubernetes.io/service-account.uid";
/// Kubernetes' default and limits.
const USUAL_SECONDS: i64 = 3600;
const SECONDS: std::ops::RangeInclusive<i64> = 600..=1 << 32;

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Claims {
    namespace: String,
    account: Instance,
    /// A Secret, pod or node that it dies with, by the plural of its kind.
    bound: Option<(String, Instance)>,
    pub audiences: Vec<String>,
    /// In seconds of Unix time.
    expires: Option<i64>,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Instance {
    name: String,
    uid: String,
}

impl Signable for Claims {
    const CONTEXT: &'static str = "skerry service account token 1";
}

impl Instance {
    fn of(state: &State, key: &Key) -> Result<Self, Status> {
        let entry = state.view.objects.get(key).filter(|entry| !entry.meta.deleting);
        let uid = &entry.ok_or_else(|| Status::not_found(key.kind, &key.name))?.meta.uid;
        Ok(Self { name: key.name.to_string(), uid: uid.to_string() })
    }

    fn exists(&self, state: &State, kind: Kind, namespace: &str) -> bool {
        Self::of(state, &Key::new(kind, namespace, &self.name)).is_ok_and(|it| it.uid == self.uid)
    }
}

pub(super) fn open(token: &str, authority: &Authority) -> Result<Claims, &'static str> {
    let bytes = token.strip_prefix(PREFIX).and_then(|text| URL_SAFE_NO_PAD.decode(text).ok());
    let signed = bytes.and_then(|bytes| decode::<Signed<Claims>>(&bytes).ok());
    signed.and_then(|signed| signed.verify(&authority.signers()).ok()).ok_or("invalid bearer token")
}

impl Claims {
    fn sign(&self, authority: &Authority) -> String {
        format!("{PREFIX}{}", URL_SAFE_NO_PAD.encode(encode(&authority.sign(self))))
    }

    pub(super) fn holder(&self, state: &State, audiences: &[&str]) -> Result<Caller, &'static str> {
        let Self { namespace, account, .. } = self;
        let is_there = |(plural, object): &(String, Instance)| {
            Kind::from_plural(plural).is_some_and(|kind| object.exists(state, kind, namespace))
        };
        if self.expires.is_some_and(|at| at <= state.now.wall.as_second()) {
            Err("the token has expired")
        } else if !self.audiences.iter().any(|audience| audiences.contains(&&**audience)) {
            Err("the token is for another audience")
        } else if !account.exists(state, Kind::ServiceAccount, namespace) {
            Err("the token's service account has been deleted")
        } else if !self.bound.iter().all(is_there) {
            Err("the object that the token is bound to has been deleted")
        } else {
            Ok(Caller::account(namespace, &account.name, &account.uid))
        }
    }
}

pub(super) fn audiences(spec: &Value) -> Vec<&str> {
    match spec["audiences"].items() {
        [] => vec![AUDIENCE],
        given => given.iter().map(Json::text).collect(),
    }
}

/// Fills in a TokenRequest.
pub(super) fn issue(
    state: &State,
    authority: &Authority,
    account: &Key,
    request: &mut Value,
) -> Result<(), Status> {
    let invalid = |field: &str, why: &str| {
        let problem = Problem::new(field, why);
        let message = format!("TokenRequest {:?} is invalid: {problem}", account.name);
        Status { causes: vec![problem], ..Status::new(422, "Invalid", message) }
    };
    let (spec, instance) = (&request["spec"], Instance::of(state, account)?);
    let asked = spec.get("expirationSeconds").filter(|seconds| !seconds.is_null());
    let seconds =
        asked.map_or(Some(USUAL_SECONDS), Value::as_i64).filter(|it| SECONDS.contains(it));
    let seconds = seconds.ok_or_else(|| {
        let why =
            "Invalid value: may not specify a duration less than 10 minutes or over 2^32 seconds";
        invalid("spec.expirationSeconds", why)
    })?;
    let reference = &spec["boundObjectRef"];
    let bound = match Kind::of(reference) {
        _ if reference.is_null() => None,
        Ok(kind @ (Kind::Secret | Kind::Pod | Kind::Node)) => {
            let object = Instance::of(state, &account.sibling(kind, reference["name"].text()))?;
            if !["", &*object.uid].contains(&reference["uid"].text()) {
                return Err(Status::conflict(kind, &object.name));
            }
            Some((kind.plural().to_owned(), object))
        }
        _ => return Err(Status::bad_request("a token can be bound to a v1 Secret, Pod or Node")),
    };
    let claims = Claims {
        namespace: account.namespace.to_string(),
        account: instance,
        bound,
        audiences: audiences(spec).into_iter().map(str::to_owned).collect(),
        expires: Some(state.now.wall.as_second() + seconds),
    };
    let bound = reference.clone();
    request["spec"] = json!({ "audiences": claims.audiences, "expirationSeconds": seconds });
    request["spec"].set("boundObjectRef", bound);
    request["metadata"] = json!({ "name": *account.name, "namespace": *account.namespace });
    let until = state.now.stamp_after(Duration::from_secs(seconds.unsigned_abs()));
    request["status"] = json!({ "token": claims.sign(authority), "expirationTimestamp": until });
    Ok(())
}

pub(super) fn account_of_secret(key: &Key, secret: &Value) -> Option<Key> {
    let name = secret.annotation(ACCOUNT_NAME).filter(|_| secret["type"] == SECRET_TYPE)?;
    Some(key.sibling(Kind::ServiceAccount, name))
}

/// Fills in a token Secret once its account exists, and deletes it when that account is gone.
pub(super) fn keep_secret(
    state: &mut State,
    authority: &Authority,
    key: &Key,
) -> Result<(), Status> {
    let Some(account) = state.view.access.token_secrets.get(key) else { return Ok(()) };
    let Ok(secret) = Instance::of(state, key) else { return Ok(()) };
    let (account, stored) = (Instance::of(state, account).ok(), state.store.require(key)?);
    let account = match (account, stored.annotation(ACCOUNT_UID)) {
        (Some(account), uid) if uid.is_none_or(|uid| uid == account.uid) => account,
        (_, None) => return Ok(()),
        (_, Some(_)) => return delete_object(state, key, None, Propagation::Background).map(drop),
    };
    let claims = Claims {
        namespace: key.namespace.to_string(),
        account,
        bound: Some((Kind::Secret.plural().to_owned(), secret)),
        audiences: vec![AUDIENCE.to_owned()],
        expires: None,
    };
    // Signing gives the same bytes each time, so a Secret that is right is not written again.
    let token = claims.sign(authority);
    state.edit(key, |secret| {
        secret.annotate(ACCOUNT_UID, Some(claims.account.uid));
        for (name, text) in
            [("token", &token), ("ca.crt", &authority.ca_pem()), ("namespace", &claims.namespace)]
        {
            secret["data"].set(name, STANDARD.encode(text).into());
        }
    })
}
