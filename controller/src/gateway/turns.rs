//! Shares the controller between devices that fetch. A chunk is cheap to ask for and dear to read and
//! seal, so a device that filled the queues with such requests would keep everyone waiting.

use std::collections::BTreeMap;
use std::sync::Arc;

use skerry_protocol::{Identity, Up};
use tokio::sync::Semaphore;

use super::{Command, Peer};
use crate::api::Api;
use crate::core::Input;
use crate::engine;

/// Of one device's requests, in the queues of the core and the gateway.
const AT_ONCE: usize = 8;
/// More than all the windows of an agent. Past it a request is dropped, and is asked again.
const WAITING: usize = 256;

#[derive(Default)]
pub(super) struct Turns(BTreeMap<Identity, Line>);

#[derive(Clone)]
struct Line {
    places: Arc<Semaphore>,
    turns: Arc<Semaphore>,
}

impl Turns {
    pub(super) fn submit(&mut self, api: &Api, peer: Peer, message: Up) {
        if !self.0.contains_key(&peer.identity) {
            self.0.retain(|_, line| line.places.available_permits() < WAITING);
        }
        let line = self.0.entry(peer.identity.clone()).or_insert_with(|| Line {
            places: Arc::new(Semaphore::new(WAITING)),
            turns: Arc::new(Semaphore::new(AT_ONCE)),
        });
        let Line { places, turns } = line.clone();
        let Ok(place) = places.try_acquire_owned() else { return };
        let (core, gateway) = (api.engine.clone(), api.gateway.clone());
        tokio::spawn(async move {
            let Ok(turn) = turns.acquire_owned().await else { return };
            let _ = core.commands.send(engine::Command::Input(Input::Message(peer, message))).await;
            // The turn follows the answer through both queues.
            let _ = core.read(|_, _| Ok(())).await;
            gateway.submit(Command::Release([place, turn])).await
        });
    }
}
