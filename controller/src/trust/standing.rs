//! What is on record of each device. It outlasts the Node, which a connected device makes anew.

use serde::{Deserialize, Serialize};
use skerry_objects::{Kind, Status};
use skerry_protocol::{NodeName, TokenId, capability};

use super::Record;
use super::labels::{self, LabelTerms};
use crate::json::{Json, Labels};
use crate::state::State;
use crate::store::{Key, Store};
use crate::view::CAPABILITIES;

/// The labels that the device last brought, so that one which a person has set since is left alone.
pub(crate) const AGENT_LABELS: &str = "skerry.dev/agent-labels";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Access {
    #[default]
    Admitted,
    Waiting,
    Revoked,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Standing {
    pub access: Access,
    pub token: Option<TokenId>,
    /// As the token had them.
    pub terms: LabelTerms,
    /// Settled by its first hello.
    pub labels: Option<Labels>,
    /// The last that it was given, in base64. A question that is repeated must get the same answer.
    pub certificate: Option<String>,
    /// It is revoked, and a spare may take its place with this token.
    pub vacancy: Option<TokenId>,
    pub owes_keys: bool,
    /// Its agent follows rotations.
    pub can_rotate: bool,
    /// That of the cluster's keys in its last session, if it is known.
    pub generation: Option<u32>,
}

impl Record for Standing {
    const ROWS: &'static str = "_devices/";
}

impl Standing {
    pub(crate) fn of(store: &Store, name: &NodeName) -> Result<Self, Status> {
        Ok(Self::read(store, name.as_str())?.unwrap_or_default())
    }
}

/// A node that enrolled before there were such records keeps its labels, and goes on serving Ingress.
pub(super) fn adopt_earlier_nodes(state: &mut State) -> Result<(), Status> {
    let names: Vec<String> = state.view.nodes().map(|(name, _)| name.to_string()).collect();
    for name in names {
        if Standing::read(&state.store, &name)?.is_some() {
            continue;
        }
        let key = Key::cluster(Kind::Node, &name);
        let node = state.store.require(&key)?;
        // Without it, no device has said hello yet.
        let Some(capabilities) = node.annotation(CAPABILITIES) else { continue };
        let brought = node.annotation(AGENT_LABELS).map(serde_json::from_str::<Labels>);
        let mut settled = brought.and_then(Result::ok).unwrap_or_default();
        settled.retain(|key, _| !labels::is_fact(key));
        if capabilities.split(',').any(|it| it == capability::INGRESS) {
            settled.insert(labels::INGRESS.into(), "true".into());
            state.edit(&key, |node| {
                node["metadata"]["labels"].set(labels::INGRESS, "true".into())
            })?;
        }
        Standing { labels: Some(settled), ..Standing::default() }.write(&mut state.store, &name)?;
    }
    Ok(())
}

/// Forgets a device that is revoked, once its Node is deleted.
pub(super) fn sweep(state: &mut State) -> Result<(), Status> {
    for (name, _) in Standing::all(&state.store)? {
        // Read again, since a new device may have taken the name in this turn.
        if !state.view.objects.contains_key(&Key::cluster(Kind::Node, &name))
            && Standing::read(&state.store, &name)?.is_some_and(|it| it.access == Access::Revoked)
        {
            Standing::remove(&mut state.store, &name);
        }
    }
    Ok(())
}
