//! Carries out what the core asks for. It runs on the core's thread, so nothing here takes long.

use std::sync::Arc;

use skerry_protocol::parcel::Form;
use tokio::runtime::Handle;

use crate::api::metrics;
use crate::core::Input;
use crate::directory::Directory;
use crate::engine::{self, Engine};
use crate::gateway::{Command, GatewayHandle};
use crate::images::{Blobs, Parcels, Registries};
use crate::output::Output;

pub(crate) struct Effects {
    pub runtime: Handle,
    pub engine: Engine,
    pub gateway: GatewayHandle,
    pub directory: Directory,
    pub blobs: Blobs,
    pub parcels: Arc<Parcels>,
    pub registries: Arc<Registries>,
}

impl Effects {
    pub(crate) fn carry_out(&self, output: Output) {
        let send = |peer, message| self.gateway.submit_blocking(Command::Send(peer, message));
        match output {
            Output::Send(peer, message) => send(peer, message),
            Output::Dismiss(peer) => self.gateway.submit_blocking(Command::Dismiss(peer)),
            Output::Offer(peer, want) => {
                let is_image = !matches!(want.form, Form::Agent { .. });
                if is_image && !self.blobs.path(&want.image).exists() {
                    // The node keeps asking, so nothing is lost if the queue is full.
                    let _ = self
                        .engine
                        .commands
                        .try_send(engine::Command::Input(Input::ImageLost(want.image)));
                }
                send(peer.clone(), self.parcels.offer(peer, want, &self.runtime))
            }
            Output::Chunk { to, digest, offset } => {
                send(to.clone(), self.parcels.chunk(&to, digest, offset))
            }
            Output::Register(identity, credential) => self.directory.insert(identity, credential),
            Output::Revoke(identity) => self.directory.remove(&identity),
            Output::RemoveImage(digest) => self.blobs.remove(&digest),
            Output::Measure(nodes) => {
                let (gateway, engine) = (self.gateway.clone(), self.engine.clone());
                self.runtime.spawn(async move {
                    let answers =
                        metrics::ask_all(&gateway, nodes.values().cloned().collect()).await;
                    let readings = nodes.into_keys().zip(answers).filter_map(|(node, usage)| {
                        Some((node, usage?.pods.into_iter().collect()))
                    });
                    let input = Input::Measured(readings.collect());
                    let _ = engine.commands.send(engine::Command::Input(input)).await;
                });
            }
            Output::Pull(pull) => {
                let (registries, engine) = (self.registries.clone(), self.engine.clone());
                self.runtime.spawn(async move {
                    let outcome = registries.pull(&pull).await;
                    let _ = engine
                        .commands
                        .send(engine::Command::Input(Input::Pulled(pull, outcome)))
                        .await;
                });
            }
        }
    }
}
