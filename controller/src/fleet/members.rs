//! A device's standing as the link enforces it: approval, revocation, and new keys.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use skerry_objects::{Kind, Status};
use skerry_protocol::{Down, Hello, Identity, NodeName, capability};

use super::{Fleet, node_labels, node_status};
use crate::directory::{self, Credential};
use crate::events::{self, Event};
use crate::gateway::Peer;
use crate::output::Output;
use crate::state::State;
use crate::store::Key;
use crate::trust::Record;
use crate::trust::standing::{Access, Standing};
use crate::trust::tokens::Terms;
use crate::view::{View, source_key};

impl Fleet {
    /// Takes a hello into the store, and answers it. Returns whether the node may have a link.
    pub(super) fn admit(
        &mut self,
        state: &mut State,
        name: &NodeName,
        peer: &Peer,
        hello: &Hello,
    ) -> Result<bool, Status> {
        let mut standing = Standing::of(&state.store, name)?;
        if standing.access == Access::Revoked {
            return Ok(false);
        }
        node_status::ensure(state, name)?;
        if let Some(Credential::Changing { new: (session, certificate), .. }) =
            directory::stored(&state.store, &peer.identity)?
            && session == peer.key
        {
            let keys = Credential::Keys { session, certificate };
            directory::register(state, peer.identity.clone(), keys)?;
            standing.owes_keys = false;
            let event = Event::normal("KeysRotated", "the device has new keys");
            events::record(state, &node_status::key(name), event)?;
        }
        standing.can_rotate = hello.capabilities.iter().any(|it| it == capability::TRUST);
        standing.generation = Some(peer.generation);
        let mut notice = node_labels::take(state, name, hello, &mut standing)?;
        standing.write(&mut state.store, name.as_str())?;
        let is_admitted = standing.access == Access::Admitted;
        node_status::introduce(state, name, hello, is_admitted)?;

        if is_admitted {
            state.outputs.push(Output::Send(peer.clone(), self.welcome_for(&standing)));
        } else {
            let why = format!("the node waits for approval: `skerry node approve {name}`");
            node_status::shut_out(state, name, "AwaitingApproval", &why)?;
            self.links.remove(name);
            self.waiting.insert(name.clone(), peer.clone());
            notice = Some(why);
        }
        let notice = notice.filter(|_| standing.can_rotate).map(Down::Notice);
        state.outputs.extend(notice.map(|notice| Output::Send(peer.clone(), notice)));
        Ok(is_admitted)
    }

    /// It also lists what the node is to do about keys.
    pub(super) fn welcome_for(&self, standing: &Standing) -> Down {
        let errands = [
            (self.authority.generation() > 1).then_some(capability::KEYS),
            standing.owes_keys.then_some(capability::REKEY),
            self.is_held().then_some(capability::HELD),
        ];
        let errands = errands.into_iter().flatten().map(str::to_owned);
        Down::Welcome { capabilities: self.capabilities.iter().cloned().chain(errands).collect() }
    }

    /// Should it be lost, the node hears the same in its next session.
    fn welcome_again(&self, state: &mut State, name: &NodeName) -> Result<(), Status> {
        let standing = Standing::of(&state.store, name)?;
        if let Some(peer) = self.peer(name).filter(|_| standing.can_rotate) {
            state.outputs.push(Output::Send(peer.clone(), self.welcome_for(&standing)));
        }
        Ok(())
    }

    pub(crate) fn announce_keys(&self, state: &mut State) -> Result<(), Status> {
        self.links.keys().try_for_each(|name| self.welcome_again(state, name))
    }

    pub(crate) fn ask_for_keys(&self, state: &mut State, name: &NodeName) -> Result<(), Status> {
        let standing = member(state, name)?;
        if !standing.can_rotate {
            let why = "its agent cannot make new keys; upgrade it, and let it connect";
            return Err(conflict(name, why));
        }
        Standing { owes_keys: true, ..standing }.write(&mut state.store, name.as_str())?;
        self.welcome_again(state, name)
    }

    pub(crate) fn approve(&mut self, state: &mut State, name: &NodeName) -> Result<(), Status> {
        let standing = member(state, name)?;
        if standing.access == Access::Admitted {
            return Ok(());
        } else if standing.labels.is_none() {
            // Otherwise it could choose its labels after a person has looked at them.
            return Err(conflict(name, "it has not said what it is yet; start its agent first"));
        }
        Standing { access: Access::Admitted, ..standing }.write(&mut state.store, name.as_str())?;
        state.outputs.extend(self.waiting.remove(name).map(Output::Dismiss));
        node_status::let_in(state, name)
    }

    /// Returns what a thief of the device would still hold.
    pub(crate) fn revoke(&mut self, state: &mut State, name: &NodeName) -> Result<Value, Status> {
        let standing = match Standing::of(&state.store, name)? {
            again @ Standing { access: Access::Revoked, .. } => again,
            _ => member(state, name)?,
        };
        let terms = standing.token.as_ref().map(|id| Terms::read(&state.store, id.as_str()));
        let is_usable = terms
            .transpose()?
            .flatten()
            .is_some_and(|it| it.is_usable(state.now.wall) && !it.is_retired(&self.authority));
        let exposed = json!({
            "secrets": Vec::from_iter(secrets(&state.view, name).iter().map(Key::to_string)),
            "token": standing.token.as_ref().filter(|_| is_usable),
        });
        Standing { access: Access::Revoked, vacancy: None, ..standing }
            .write(&mut state.store, name.as_str())?;
        directory::revoke(state, Identity::Node(name.clone()))?;
        self.links.remove(name);
        self.waiting.remove(name);
        let why = "its keys were revoked";
        node_status::set_unreachable(state, name, why)?;
        node_status::shut_out(state, name, "Revoked", why)?;
        tracing::info!(node = %name, "revoked a node");
        Ok(exposed)
    }
}

/// Of a device that has keys, whether or not its Node has been deleted.
pub(super) fn member(state: &State, name: &NodeName) -> Result<Standing, Status> {
    let standing = Standing::of(&state.store, name)?;
    match directory::stored(&state.store, &Identity::Node(name.clone()))? {
        Some(_) => Ok(standing),
        None if state.view.node(name).is_none() => {
            Err(Status::not_found(Kind::Node, name.as_str()))
        }
        None if standing.access == Access::Revoked => {
            Err(conflict(name, "it is revoked; delete the Node, and let the device join anew"))
        }
        None => Err(conflict(name, "no device has joined under this name")),
    }
}

pub(super) fn conflict(name: &NodeName, why: &str) -> Status {
    Status::new(409, "Conflict", format!("node {name}: {why}"))
}

/// Those that the node's present pods and Ingresses name.
fn secrets(view: &View, name: &NodeName) -> BTreeSet<Key> {
    let of_pods = view.pods_of_node(name).flat_map(|(key, pod)| {
        let sources = pod.template.iter().flat_map(|template| &template.sources);
        sources.filter_map(|source| source_key(key, source))
    });
    let serves = view.node(name).is_some_and(|node| node.can(capability::INGRESS));
    let of_ingresses = view.ingresses().filter(|_| serves).flat_map(|(key, ingress)| {
        ingress.tls.iter().map(|(_, secret)| key.sibling(Kind::Secret, secret))
    });
    of_pods.chain(of_ingresses).filter(|key| key.kind == Kind::Secret).collect()
}
