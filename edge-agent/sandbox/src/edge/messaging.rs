//! `skerry:edge/messaging`.

use bytes::Bytes;
use tokio::sync::mpsc;
use wasmtime::component::Resource;
use wasmtime_wasi::p2::{DynPollable, Pollable, subscribe};

use super::bindings::skerry::edge::messaging::{Host, HostSubscription, Message};
use super::{Answer, Calls, millis};

/// What comes for one filter, each message with its topic.
pub struct Subscription {
    inbox: mpsc::Receiver<(String, Bytes)>,
    ahead: Option<(String, Bytes)>,
    _lease: Box<dyn Send + Sync>,
}

impl Subscription {
    /// `lease` is dropped with it.
    pub fn new(inbox: mpsc::Receiver<(String, Bytes)>, lease: impl Send + Sync + 'static) -> Self {
        Self { inbox, ahead: None, _lease: Box::new(lease) }
    }
}

#[async_trait::async_trait]
impl Pollable for Subscription {
    async fn ready(&mut self) {
        if self.ahead.is_none() {
            self.ahead = self.inbox.recv().await;
        }
    }
}

impl Host for Calls<'_> {
    async fn publish(&mut self, topic: String, data: Vec<u8>) -> Answer<()> {
        let outcome = self.edge.publish(&topic, data.into(), false).await;
        self.answer(outcome)
    }

    async fn publish_durable(&mut self, topic: String, data: Vec<u8>) -> Answer<()> {
        let outcome = self.edge.publish(&topic, data.into(), true).await;
        self.answer(outcome)
    }
}

impl HostSubscription for Calls<'_> {
    async fn open(&mut self, filter: String) -> Answer<Resource<Subscription>> {
        self.handle(self.edge.subscribe(&filter))
    }

    async fn receive(
        &mut self,
        this: Resource<Subscription>,
        timeout: Option<u32>,
    ) -> wasmtime::Result<Option<Message>> {
        let this = self.table.get_mut(&this)?;
        match timeout {
            Some(timeout) => drop(tokio::time::timeout(millis(timeout), this.ready()).await),
            None => this.ready().await,
        }
        Ok(this.ahead.take().map(|(topic, data)| Message { topic, data: data.into() }))
    }

    async fn subscribe(
        &mut self,
        this: Resource<Subscription>,
    ) -> wasmtime::Result<Resource<DynPollable>> {
        subscribe(self.table, this)
    }

    async fn drop(&mut self, this: Resource<Subscription>) -> wasmtime::Result<()> {
        self.close(this)
    }
}
