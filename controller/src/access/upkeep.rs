//! Keeps what follows from other objects: the built-in roles, aggregated roles, each namespace's
//! `default` account, token Secrets, and users' credentials.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};
use skerry_objects::{Kind, Status, manifest};
use skerry_protocol::keys::PublicKey;
use skerry_protocol::{Digest, Identity};

use super::rule::Rule;
use super::tokens;
use crate::authority::{Authority, certifies};
use crate::directory::{self, Credential};
use crate::json::Json;
use crate::state::State;
use crate::store::Key;
use crate::view::View;
use crate::work::{Queue, Work};

static BUILT_IN: LazyLock<Result<Vec<Value>, String>> = LazyLock::new(|| {
    let documents =
        manifest::parse(include_bytes!("built_in.yaml")).map_err(|it| it.to_string())?;
    Ok(documents.into_iter().map(|document| document.value).collect())
});
/// Set to "false" on a built-in role or binding, it keeps the operator's changes.
const AUTOUPDATE: &str = "rbac.authorization.kubernetes.io/autoupdate";

/// Puts back the built-in roles and bindings, as this release has them.
pub(crate) fn bootstrap(state: &mut State) -> Result<(), Status> {
    let internal = |why: String| Status::new(500, "InternalError", why);
    for mut wanted in BUILT_IN.clone().map_err(internal)? {
        let kind = Kind::of(&wanted).map_err(|problem| internal(problem.to_string()))?;
        let key = Key::cluster(kind, wanted["metadata"]["name"].text());
        wanted["metadata"]["labels"].set("kubernetes.io/bootstrapping", "rbac-defaults".into());
        wanted.annotate(AUTOUPDATE, Some("true".into()));
        if !state.view.objects.contains_key(&key) {
            state.insert(&key, &mut wanted)?;
            continue;
        }
        state.edit(&key, |stored| {
            if stored.annotation(AUTOUPDATE) == Some("false") {
                return;
            }
            for field in ["rules", "aggregationRule", "roleRef", "subjects"] {
                if let Some(value) = wanted.get(field) {
                    stored.set(field, value.clone());
                }
            }
            for (name, value) in wanted["metadata"]["labels"].string_map() {
                stored["metadata"]["labels"].set(&name, value.into());
            }
        })?;
    }
    Ok(())
}

/// The view already holds the change to `key`.
pub(crate) fn wake(view: &View, key: &Key, queue: &mut Queue) {
    let secrets = &view.access.token_secrets;
    match key.kind {
        Kind::Namespace | Kind::User => queue.wake(Work::Access(key.clone())),
        Kind::Secret if secrets.contains_key(key) => queue.wake(Work::Access(key.clone())),
        // One item stands for them all.
        Kind::ClusterRole => queue.wake(Work::Access(Key::cluster(key.kind, ""))),
        Kind::ServiceAccount => {
            queue.wake(Work::Access(Key::cluster(Kind::Namespace, &key.namespace)));
            let near = secrets.range(Key::span(Kind::Secret, &key.namespace));
            let own = near.filter(|(_, account)| *account == key);
            queue.wake_all(own.map(|(secret, _)| Work::Access(secret.clone())));
        }
        _ => {}
    }
}

/// Token Secrets hold a signature and the CA's certificate.
pub(crate) fn follow_keys(state: &mut State) {
    state.queue.wake_all(state.view.access.token_secrets.keys().cloned().map(Work::Access));
}

pub(crate) fn reconcile(state: &mut State, authority: &Authority, key: &Key) -> Result<(), Status> {
    match key.kind {
        Kind::Namespace => {
            let account = Key::new(Kind::ServiceAccount, &key.name, "default");
            if is_alive(&state.view, key) && !state.view.objects.contains_key(&account) {
                state.insert(&account, &mut json!({ "metadata": {} }))?;
            }
            Ok(())
        }
        Kind::ClusterRole => aggregate(state),
        Kind::Secret => tokens::keep_secret(state, authority, key),
        Kind::User => keep_credential(state, authority, key),
        _ => Ok(()),
    }
}

fn is_alive(view: &View, key: &Key) -> bool {
    view.objects.get(key).is_some_and(|entry| !entry.meta.deleting)
}

fn aggregate(state: &mut State) -> Result<(), Status> {
    let view = &state.view;
    let roles = view.access.roles.range(Key::span(Kind::ClusterRole, ""));
    let stale = roles.filter(|(_, role)| !role.selectors.is_empty()).filter_map(|(key, role)| {
        let rules = gathered(view, key);
        (!rules.iter().copied().eq(&role.rules)).then(|| (key.clone(), json!(rules)))
    });
    let stale: Vec<(Key, Value)> = stale.collect();
    stale.into_iter().try_for_each(|(key, rules)| state.edit(&key, |role| role.set("rules", rules)))
}

/// The rules of the plain roles that it reaches. Those of aggregated roles are never copied, so two
/// that select each other cannot keep a withdrawn rule alive.
fn gathered<'a>(view: &'a View, start: &'a Key) -> Vec<&'a Rule> {
    let roles = &view.access.roles;
    let (mut reached, mut waiting) = (BTreeSet::from([start]), vec![start]);
    while let Some(role) = waiting.pop().and_then(|key| roles.get(key)) {
        for selector in &role.selectors {
            let all = view.objects.range(Key::span(Kind::ClusterRole, ""));
            let selected = all.filter(|(_, entry)| selector.matches(&entry.meta.labels));
            waiting.extend(selected.map(|(key, _)| key).filter(|key| reached.insert(*key)));
        }
    }
    let plain =
        reached.iter().filter_map(|key| roles.get(*key)).filter(|it| it.selectors.is_empty());
    let mut seen = BTreeSet::new();
    plain.flat_map(|role| &role.rules).filter(|rule| seen.insert(*rule)).collect()
}

/// Admits a user's keys at the doors, with a certificate for the TLS one, until the user is deleted.
fn keep_credential(state: &mut State, authority: &Authority, key: &Key) -> Result<(), Status> {
    let Ok(name) = key.name.parse() else { return Ok(()) };
    let identity = Identity::User(name);
    let Some(user) = state.store.get(key)?.filter(|_| is_alive(&state.view, key)) else {
        return directory::revoke(state, identity);
    };
    let [session, tls] = ["sessionKey", "tlsKey"]
        .map(|it| STANDARD.decode(user["spec"][it].text()).unwrap_or_default());
    let Ok(session) = session.try_into().map(PublicKey) else { return Ok(()) };
    let credential = |der: &[u8]| Credential::Keys { session, certificate: Digest::of(der) };
    // The status is believed only where it agrees with what was registered.
    let registered = directory::stored(&state.store, &identity)?;
    let shown = CertificateDer::from_pem_slice(user["status"]["certificate"].text().as_bytes());
    if shown.is_ok_and(|der| registered == Some(credential(&der)) && certifies(&der, &tls)) {
        return Ok(());
    }
    let certificate = authority
        .client_certificate(&identity.to_string(), &tls)
        .map_err(|error| Status::new(500, "InternalError", error.to_string()))?;
    directory::register(state, identity, credential(certificate.der()))?;
    state.edit(key, |user| user["status"] = json!({ "certificate": certificate.pem() }))
}
