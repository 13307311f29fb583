//! The agents of a dev cluster, which run inside this process.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, TcpListener};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use skerry_agent::RunArgs;
use skerry_io::BrokerUrl;
use skerry_objects::Kind;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::state::DevDir;
use crate::api::{Api, Change, Query};
use crate::client::create_token;
use crate::json;
use crate::output::note;

/// It takes a moment, unless the machine is very busy.
const READY_WITHIN: Duration = Duration::from_secs(60);
/// An agent that takes longer is cut off, which is as safe for it as a power cut.
const STOP_WITHIN: Duration = Duration::from_secs(5);

pub(super) struct Node {
    pub name: String,
    pub address: Ipv4Addr,
}

/// Each node has a loopback address of its own, where the machine has more than one.
pub(super) fn plan(count: u8) -> Vec<Node> {
    let node = |number| {
        let own = Ipv4Addr::new(127, 0, 0, number);
        let address = if TcpListener::bind((own, 0)).is_ok() { own } else { Ipv4Addr::LOCALHOST };
        Node { name: format!("dev-{number}"), address }
    };
    (1..=count).map(node).collect()
}

#[derive(Default)]
pub(super) struct Agents {
    running: JoinSet<Result<()>>,
    stop: watch::Sender<()>,
}

impl Agents {
    pub(super) async fn start(
        &mut self,
        api: &Api,
        broker: &BrokerUrl,
        dir: &DevDir,
        nodes: &[Node],
    ) -> Result<()> {
        let token = create_token(api, None).await?;
        for Node { name, address } in nodes {
            let args = RunArgs {
                name: Some(name.parse()?),
                join: Some(token.clone()),
                // The port may have moved since the node joined.
                broker: Some(broker.expose().to_owned()),
                host_address: Some((*address).into()),
                ..RunArgs::new(dir.node(name))
            };
            let (name, mut stop) = (name.clone(), self.stop.subscribe());
            let stopped = async move { stop.changed().await.unwrap_or_default() };
            self.running.spawn(async move {
                let outcome = skerry_agent::run(args, stopped).await;
                outcome.map_err(|error| anyhow!("the node {name} has stopped: {error}"))
            });
        }
        Ok(())
    }

    /// Resolves only if an agent fails.
    pub(super) async fn failed(&mut self) -> anyhow::Error {
        loop {
            match self.running.join_next().await {
                Some(Ok(Ok(()))) => {}
                Some(Ok(Err(error))) => return error,
                Some(Err(error)) => return error.into(),
                None => std::future::pending().await,
            }
        }
    }

    pub(super) async fn stop(mut self) {
        self.stop.send_replace(());
        let _ =
            timeout(STOP_WITHIN, async { while self.running.join_next().await.is_some() {} }).await;
    }
}

pub(super) async fn until_ready(api: &Api, nodes: &[Node]) -> Result<()> {
    let mut watch = api.watch(Query::all(Kind::Node, None));
    let mut waiting: BTreeSet<_> = nodes.iter().map(|node| node.name.as_str()).collect();
    let mut left_out = BTreeSet::new();
    let all_ready = async {
        while !waiting.is_empty() {
            let changed = match watch.next().await? {
                Change::Listed(nodes) => nodes,
                Change::Put(node) => vec![node],
                Change::Deleted(_) => continue,
            };
            for node in &changed {
                let name = json::name(node);
                if json::is_ready(node) {
                    waiting.remove(name);
                }
                let number =
                    name.strip_prefix("dev-").and_then(|number| number.parse::<usize>().ok());
                if number.is_some_and(|number| number > nodes.len()) {
                    left_out.insert(name.to_owned());
                }
            }
        }
        anyhow::Ok(())
    };
    let outcome = timeout(READY_WITHIN, all_ready).await;
    outcome.ok().with_context(|| format!("these nodes did not become ready: {waiting:?}"))??;
    if !left_out.is_empty() {
        let names = Vec::from_iter(left_out).join(", ");
        note(format_args!(
            "Not started this time, and so offline: {names}. A higher --nodes brings them back."
        ));
    }
    Ok(())
}
