//! Join tokens and their terms. The controller's clock decides, since a device's may be wrong.

use std::collections::BTreeSet;
use std::num::NonZeroU32;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use skerry_io::BrokerUrl;
use skerry_objects::Status;
use skerry_protocol::enrol::{BrokerAccess, JoinToken, TokenSecret};
use skerry_protocol::{Digest, Identity, NodeName, TokenId, keys};

use super::labels::{self, LabelTerms};
use super::standing::Standing;
use super::{Record, internal};
use crate::addresses::Addresses;
use crate::api::Api;
use crate::authority::Authority;
use crate::directory::{self, Credential};
use crate::fleet::Replacement;
use crate::json::{Json, Labels};
use crate::state::State;

const USUAL_SECONDS: u64 = 24 * 3600;
/// For so long after it has expired, a token is listed and a device is told why it is refused.
const KEPT_MILLIS: i64 = 30 * 24 * 3600 * 1000;
const MAX_LABELS: usize = 64;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Terms {
    created_millis: i64,
    expires_millis: Option<i64>,
    max_uses: Option<NonZeroU32>,
    pub uses: u32,
    #[serde(flatten)]
    pub labels: LabelTerms,
    /// The only name that it enrols.
    pub node: Option<NodeName>,
    pub require_approval: bool,
    /// It enrols only devices whose serial number a Node has.
    pub registered: bool,
    /// Of the cluster's keys that it pins, if that is known.
    pub generation: Option<u32>,
}

impl Record for Terms {
    const ROWS: &'static str = "_tokens/join_";
}

impl Terms {
    pub(crate) fn has_expired(&self, now: Timestamp) -> bool {
        self.expires_millis.is_some_and(|at| at <= now.as_millisecond())
    }

    pub(crate) fn is_used_up(&self) -> bool {
        self.max_uses.is_some_and(|most| self.uses >= most.get())
    }

    pub(crate) fn is_retired(&self, authority: &Authority) -> bool {
        authority.is_retired(self.generation.unwrap_or(1))
    }

    pub(crate) fn is_usable(&self, now: Timestamp) -> bool {
        !self.has_expired(now) && !self.is_used_up()
    }
}

/// The body of a request for a token.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Order {
    max_uses: Option<NonZeroU32>,
    labels: Labels,
    allow_labels: Option<BTreeSet<String>>,
    node: Option<NodeName>,
    require_approval: bool,
    registered: bool,
}

impl Order {
    fn terms(self) -> Result<Terms, String> {
        let Self { max_uses, labels: fixed, mut allow_labels, node, require_approval, registered } =
            self;
        let allowed = || allow_labels.iter().flatten();
        if fixed.len() + allowed().count() > MAX_LABELS {
            return Err(format!("a token names at most {MAX_LABELS} labels"));
        }
        let all = fixed.iter().map(|(key, value)| (key, value.as_str()));
        for (key, value) in all.chain(allowed().map(|key| (key, ""))) {
            if !skerry_objects::names::is_label(key, value) {
                return Err(format!("{:.400?} is not a valid label", format!("{key}={value}")));
            } else if labels::is_fact(key) {
                return Err(format!("the label {key} always comes from the device"));
            }
        }
        if let Some(key) = allowed().find(|key| labels::is_reserved(key)) {
            return Err(format!("no device may set the label {key}; give the token its value"));
        }
        // Whoever fixes some labels does not expect the device to add others.
        if !fixed.is_empty() || registered {
            allow_labels.get_or_insert_default();
        }
        let labels = LabelTerms { labels: fixed, allow_labels };
        Ok(Terms { max_uses, labels, node, require_approval, registered, ..Terms::default() })
    }
}

pub(super) async fn create(api: &Api, options: &Value) -> Result<Value, Status> {
    let (token, terms, seconds) = draft(api, options)?;
    let answer = json!({ "token": token.to_string(), "id": token.id.as_str(), "registered": terms.registered });
    api.engine.write(move |core| issue(&mut core.state, &token, terms, seconds)).await?;
    Ok(answer)
}

/// Revokes a node's device, and makes the token with which one spare takes its place.
pub(super) async fn replace(api: &Api, name: NodeName, options: &Value) -> Result<Value, Status> {
    let terms = json!({
        "node": name, "maxUses": 1, "ttlSeconds": options["ttlSeconds"], "broker": options["broker"],
    });
    let (token, terms, seconds) = draft(api, &terms)?;
    let serial = options["serial"].as_str().map(str::to_owned);
    let replacement =
        Replacement { token: token.id.clone(), serial, force: options["force"].is_true() };
    let replaced = api.engine.write(move |core| {
        let earlier = Standing::of(&core.state.store, &name)?.vacancy;
        let mut answer = core.fleet.replace(&mut core.state, &name, replacement)?;
        if let Some(id) = earlier {
            // It fails for one that is gone already.
            let _ = revoke(&mut core.state, &id);
        }
        issue(&mut core.state, &token, terms, seconds)?;
        answer.set("spareToken", token.to_string().into());
        Ok(answer)
    });
    replaced.await
}

/// A token that is not on record yet, and for how many seconds it is to hold.
fn draft(api: &Api, options: &Value) -> Result<(JoinToken, Terms, u64), Status> {
    let order =
        if options.is_object() { Order::deserialize(options) } else { Ok(Order::default()) };
    let terms = order.map_err(|error| format!("the token's terms cannot be read: {error}"));
    let terms = terms.and_then(Order::terms).map_err(Status::bad_request)?;
    let seconds = match &options["ttlSeconds"] {
        Value::Null => USUAL_SECONDS,
        given => given.as_u64().ok_or_else(|| {
            Status::bad_request("ttlSeconds must be a whole number of zero or more")
        })?,
    };
    let desk = &api.trust;
    let mut url = desk.devices.url.clone();
    if let Some(given) = options["broker"].as_str() {
        let given = given.parse::<BrokerUrl>();
        given
            .map_err(|error| Status::bad_request(error.to_string()))?
            .expose()
            .clone_into(&mut url);
    } else if let Some(Ok(now)) = desk.unadvertised.map(|bound| Addresses::of(bound, None)) {
        now.devices.expose().clone_into(&mut url);
    }
    let secret = TokenSecret(keys::random().map_err(internal)?);
    let id: TokenId = Digest::of(&secret.0).hex()[..10].parse().map_err(internal)?;
    let terms = Terms { generation: Some(desk.authority.generation()), ..terms };
    let (cluster, trust) = desk.authority.pins(&desk.devices.trust);
    let token = JoinToken { cluster, broker: BrokerAccess { url, trust }, id, secret };
    Ok((token, terms, seconds))
}

/// With zero seconds it never expires.
pub(crate) fn issue(
    state: &mut State,
    token: &JoinToken,
    terms: Terms,
    seconds: u64,
) -> Result<(), Status> {
    let created_millis = state.now.wall.as_millisecond();
    let lifetime = i64::try_from(seconds).ok().filter(|seconds| *seconds > 0);
    let expires_millis = lifetime.and_then(|it| created_millis.checked_add(it.checked_mul(1000)?));
    Terms { created_millis, expires_millis, ..terms }.write(&mut state.store, token.id.as_str())?;
    let credential = Credential::token(token.secret.broker_password().as_bytes());
    directory::register(state, Identity::Joiner(token.id.clone()), credential)
}

pub(super) fn list(state: &State, authority: &Authority) -> Result<Value, Status> {
    let stamp = |millis| Some(format!("{:.0}", Timestamp::from_millisecond(millis).ok()?));
    let mut all = Terms::all(&state.store)?;
    all.sort_by_key(|(_, terms)| terms.created_millis);
    let items = all.into_iter().map(|(id, terms)| {
        let condition = match (terms.has_expired(state.now.wall), terms.is_used_up()) {
            (_, true) => "UsedUp",
            (true, _) => "Expired",
            _ if terms.is_retired(authority) => "Retired",
            _ => "Valid",
        };
        let mut item = json!({
            "id": id,
            "state": condition,
            "created": stamp(terms.created_millis),
            "expires": terms.expires_millis.and_then(stamp),
            "uses": terms.uses,
            "maxUses": terms.max_uses,
            "allowLabels": terms.labels.allow_labels,
            "node": terms.node,
            "requireApproval": terms.require_approval,
            "registered": terms.registered,
        });
        item.set("labels", json!(terms.labels.labels));
        item
    });
    Ok(json!({ "items": Vec::from_iter(items) }))
}

/// The devices that have joined with it stay.
pub(crate) fn revoke(state: &mut State, id: &TokenId) -> Result<(), Status> {
    let identity = Identity::Joiner(id.clone());
    if directory::stored(&state.store, &identity)?.is_none() {
        return Err(Status::new(404, "NotFound", format!("there is no token with the id {id}")));
    }
    Terms::remove(&mut state.store, id.as_str());
    directory::revoke(state, identity)
}

pub(super) fn sweep(state: &mut State) -> Result<(), Status> {
    let before = state.now.wall.as_millisecond() - KEPT_MILLIS;
    for (id, terms) in Terms::all(&state.store)? {
        if let (Ok(id), true) = (id.parse(), terms.expires_millis.is_some_and(|at| at < before)) {
            revoke(state, &id)?;
        }
    }
    Ok(())
}
