//! A spare takes over the node of a dead device: its name, its labels and its pods.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use skerry_objects::annotations::SERIAL_NUMBER;
use skerry_objects::{Kind, Status};
use skerry_protocol::enrol::serial_number;
use skerry_protocol::{NodeName, TokenId};

use super::carried::Heard;
use super::members::conflict;
use super::{Fleet, node_status, pod_status};
use crate::events::{self, Event};
use crate::json::Json;
use crate::state::State;
use crate::state::remove::{Propagation, delete_object};
use crate::store::Key;
use crate::trust::Record;
use crate::trust::standing::Standing;
use crate::upkeep::Reported;
use crate::view::Stage;
use crate::volumes;

pub(crate) struct Replacement {
    /// With which the spare may join.
    pub token: TokenId,
    /// Of the spare, which may then also join with a token for registered devices.
    pub serial: Option<String>,
    pub force: bool,
}

impl Fleet {
    /// Returns what is lost with the old device, and what a thief of it would hold.
    pub(crate) fn replace(
        &mut self,
        state: &mut State,
        name: &NodeName,
        Replacement { token, serial, force }: Replacement,
    ) -> Result<Value, Status> {
        let node =
            state.view.node(name).ok_or_else(|| Status::not_found(Kind::Node, name.as_str()))?;
        if node.ready && !force {
            return Err(conflict(
                name,
                "its device is connected; switch that off first, or give --force",
            ));
        }
        if let Some(given) = &serial {
            let number = serial_number(given)
                .ok_or_else(|| Status::bad_request("that is no serial number"))?;
            let mut others = state.view.nodes().filter(|(other, _)| *other != name);
            if let Some((other, _)) = others.find(|(_, it)| it.serial.as_ref() == Some(&number)) {
                return Err(conflict(name, &format!("node {other} has that serial number")));
            }
        }
        let mut answer = self.revoke(state, name)?;
        let mut standing = Standing::of(&state.store, name)?;
        standing.vacancy = Some(token);
        standing.write(&mut state.store, name.as_str())?;
        Reported::remove(&mut state.store, name.as_str());
        Heard::remove(&mut state.store, name.as_str());
        self.rollout.leave_out(state, name)?;
        // The old device knows its own number, and may have a token on its card.
        state.edit(&node_status::key(name), |node| node.annotate(SERIAL_NUMBER, serial))?;

        state.settle();
        let pods =
            Vec::from_iter(state.view.pods_of_node(name).map(|(key, it)| (key.clone(), it.stage)));
        let mut host_paths = BTreeSet::new();
        for (key, _) in &pods {
            let pod = state.store.require(key)?;
            let volumes = pod["spec"]["volumes"].items().iter();
            host_paths.extend(
                volumes.filter_map(|it| it["hostPath"]["path"].as_str()).map(str::to_owned),
            );
        }
        answer.set("hostPaths", json!(host_paths));
        let mut ended = Vec::new();
        for (key, _) in pods.iter().filter(|(_, stage)| *stage > Stage::Pending) {
            if start_over(state, key)? {
                ended.push(key.to_string());
            }
        }
        answer.set("deletedPods", json!(ended));
        answer.set("volumes", volumes::start_over(state, name)?);
        let event = Event::warning(
            "DeviceReplaced",
            "its device is revoked, and a spare may take its place",
        );
        events::record(state, &node_status::key(name), event)?;
        Ok(answer)
    }
}

/// Returns whether the pod is deleted, since it must not run a second time.
fn start_over(state: &mut State, key: &Key) -> Result<bool, Status> {
    if state.store.require(key)?["spec"]["restartPolicy"] == "Never" {
        return delete_object(state, key, Some(0), Propagation::Background).map(|_| true);
    }
    let now = state.now.stamp();
    state.edit(key, |pod| pod_status::await_spare(pod, &now)).map(|()| false)
}
