//! The agents of a dev cluster, which run inside this process.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::net::{Ipv4Addr, TcpListener};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use skerry_agent::{Cable, RunArgs};
use skerry_io::BrokerUrl;
use skerry_objects::Kind;
use skerry_protocol::NodeName;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::state::DevDir;
use super::switchboard::{Answer, Order, Switchboard, reply};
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
    devices: BTreeMap<String, Device>,
}

struct Device {
    args: Box<dyn Fn() -> RunArgs>,
    cable: Cable,
    /// Its agent stops at a change, and holds the receiver until it has.
    power: watch::Sender<()>,
}

impl Device {
    fn switch_on(&self, name: &str, running: &mut JoinSet<Result<()>>) {
        let (name, mut power) = (name.to_owned(), self.power.subscribe());
        let args = RunArgs { cable: self.cable.clone(), ..(self.args)() };
        running.spawn(async move {
            let outcome =
                skerry_agent::run(args, async { power.changed().await.unwrap_or_default() }).await;
            outcome.map_err(|error| anyhow!("the node {name} has stopped: {error}"))
        });
    }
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
            let (node, address): (NodeName, _) = (name.parse()?, *address);
            let (token, broker, dir) = (token.clone(), broker.expose().to_owned(), dir.node(name));
            let args = move || RunArgs {
                name: Some(node.clone()),
                join: Some(token.clone()),
                // The port may have moved since the node joined.
                broker: Some(broker.clone()),
                host_address: Some(address.into()),
                ..RunArgs::new(&dir)
            };
            let device = Device {
                args: Box::new(args),
                cable: Cable::default(),
                power: watch::Sender::default(),
            };
            device.switch_on(name, &mut self.running);
            self.devices.insert(name.clone(), device);
        }
        Ok(())
    }

    /// Takes orders until an agent fails.
    pub(super) async fn serve(&mut self, switchboard: &Switchboard) -> Result<Infallible> {
        loop {
            tokio::select! {
                Some(ended) = self.running.join_next() => ended??,
                asked = switchboard.next() => {
                    let (order, stream) = asked?;
                    reply(stream, &self.obey(order).await).await;
                }
            }
        }
    }

    async fn obey(&mut self, order: Order) -> Answer {
        let (Order::Cut { node, .. } | Order::Restore { node }) = &order;
        let known = || Vec::from_iter(self.devices.keys().map(String::as_str)).join(", ");
        let device = self
            .devices
            .get(node)
            .ok_or_else(|| format!("there is no node {node:?}; there are {}", known()))?;
        device.cable.set_cut(matches!(order, Order::Cut { .. }));
        Ok(match order {
            Order::Cut { power: false, .. } => format!("{node} has no link now. Its pods run on."),
            Order::Cut { power: true, .. } => {
                device.power.send_replace(());
                timeout(STOP_WITHIN, device.power.closed())
                    .await
                    .map_err(|_| format!("{node} is slow to stop"))?;
                format!("{node} is switched off.")
            }
            Order::Restore { .. } => {
                if device.power.is_closed() {
                    device.switch_on(node, &mut self.running);
                }
                format!("{node} has its power and its link.")
            }
        })
    }

    pub(super) async fn stop(mut self) {
        self.devices.values().for_each(|device| device.power.send_replace(()));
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
