//! Code for the engine of an agent that is yet to run, so that its pods start at once.

use std::path::PathBuf;
use std::sync::Arc;

use skerry_protocol::Digest;
use skerry_protocol::parcel::{Form, Want};
use skerry_sandbox::{Layout, Target};

use super::Workshop;
use super::prepare::{Failure, sealed_code};
use crate::compiler;
use crate::task::blocking;

pub(crate) struct Engine {
    /// The agent that has it.
    pub program: PathBuf,
    pub fingerprint: String,
    pub layout: Layout,
}

impl Workshop {
    /// Passes over an image that has no code for the present engine either.
    pub(crate) async fn compile_ahead(
        &self,
        engine: &Engine,
        image: Digest,
    ) -> Result<(), Failure> {
        let (own, next) =
            (self.shelf.clone(), Arc::new(self.shelf.for_engine(&engine.fingerprint)));
        let shelf = next.clone();
        if blocking(move || own.code(image).is_none() || shelf.code(image).is_some()).await {
            return Ok(());
        }
        let mut sent = None;
        if self.asks_for_code {
            self.uplink.online().await;
        }
        if self.asks_for_code && self.uplink.compiles() {
            let target = Target::host().triple().to_owned();
            let form = Form::Code { target, engine: engine.fingerprint.clone() };
            let parcel = self.fetch(&next, Want { image, form }, drop).await.ok();
            let signers = self.uplink.signers();
            sent = parcel
                .and_then(|it| Some((sealed_code(&it, &signers, image, &engine.fingerprint)?, it)));
        }
        let shelf = next.clone();
        let code = match sent {
            Some((content, parcel)) => {
                blocking(move || shelf.unpack(image, &parcel, content)).await?
            }
            None => {
                let out = blocking(move || shelf.scratch(image)).await?;
                let files = [&*next.wasm(image), out.path()];
                compiler::compile_with(
                    &engine.program,
                    files,
                    None,
                    engine.layout,
                    self.compile_memory,
                )
                .await?;
                out
            }
        };
        Ok(blocking(move || next.keep_code(image, code).map(drop)).await?)
    }

    /// For when no other agent will run here: neither the next, nor the last one again.
    pub(crate) async fn drop_other_code(&self) {
        let shelf = self.shelf.clone();
        blocking(move || shelf.drop_other_code()).await;
    }
}
