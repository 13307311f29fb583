//! One session with the controller, so that a time does not include the start of a command.

use serde_json::{Value, json};
use skerry_controller::Kubeconfig;
use skerry_io::{ApiClient, Piece};
use skerry_protocol::api::{Method, Request};
use skerry_tests::{Cluster, PATIENCE};
use tokio::runtime::Runtime;
use tokio::sync::mpsc;

pub(crate) const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/default/deployments";
pub(crate) const PODS: &str = "/api/v1/namespaces/default/pods";

pub(crate) struct Api {
    client: ApiClient,
    runtime: Runtime,
}

pub(crate) struct Watch<'a> {
    api: &'a Api,
    pieces: mpsc::Receiver<Piece>,
    unread: Vec<u8>,
}

impl Api {
    pub(crate) fn connect(cluster: &Cluster) -> Self {
        Self::try_connect(cluster).unwrap()
    }

    pub(crate) fn try_connect(cluster: &Cluster) -> Option<Self> {
        let config = std::fs::read(cluster.data_dir.join("admin.conf")).unwrap();
        let credentials = Kubeconfig::parse(&config, None).unwrap().credentials;
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        Some(Self { client: runtime.block_on(ApiClient::connect(&credentials)).ok()?, runtime })
    }

    pub(crate) fn try_call(&self, request: Request) -> Result<Value, String> {
        let answer =
            self.runtime.block_on(self.client.call(request)).map_err(|it| it.to_string())?;
        let body: Value = serde_json::from_slice(&answer.body).map_err(|it| it.to_string())?;
        if answer.code < 300 { Ok(body) } else { Err(body.to_string()) }
    }

    /// As `skerry apply` does.
    pub(crate) fn try_apply(&self, items: &[Value]) -> Result<Value, String> {
        let request = Request::new(Method::Post, "/apis/skerry.dev/v1/apply");
        self.try_call(request.with_body("application/json", json!({ "items": items }).to_string()))
    }

    pub(crate) fn apply(&self, items: &[Value]) {
        self.try_apply(items).unwrap();
    }

    pub(crate) fn delete(&self, collection: &str, name: &str) {
        self.try_call(Request::new(Method::Delete, format!("{collection}/{name}"))).unwrap();
    }

    pub(crate) fn list(&self, collection: &str) -> Vec<Value> {
        let (mut items, mut from) = (Vec::new(), String::new());
        loop {
            let request = Request::new(Method::Get, collection)
                .with_param("limit", 500)
                .with_param("continue", from);
            let mut page = self.try_call(request).unwrap();
            items.append(page["items"].as_array_mut().unwrap());
            match page["metadata"]["continue"].as_str() {
                Some(next) if !next.is_empty() => from = next.to_owned(),
                _ => return items,
            }
        }
    }

    pub(crate) fn watch(&self, collection: &str) -> Watch<'_> {
        let request = Request::new(Method::Get, collection).with_param("watch", true);
        let pieces = self.runtime.block_on(self.client.call(request)).unwrap().stream.unwrap();
        Watch { api: self, pieces, unread: Vec::new() }
    }
}

impl Watch<'_> {
    /// Reads up to an event that meets the condition.
    pub(crate) fn until(&mut self, condition: impl Fn(&Value) -> bool) {
        loop {
            while let Some(end) = self.unread.iter().position(|byte| *byte == b'\n') {
                let line = Vec::from_iter(self.unread.drain(..=end));
                if serde_json::from_slice(&line).is_ok_and(|event| condition(&event)) {
                    return;
                }
            }
            let piece = self
                .api
                .runtime
                .block_on(async { tokio::time::timeout(PATIENCE, self.pieces.recv()).await });
            self.unread.extend(piece.unwrap().unwrap().unwrap());
        }
    }
}
