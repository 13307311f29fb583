//! Where a pod's claims let it run, and the volumes that they get there.

use std::collections::BTreeMap;
use std::sync::Arc;

use skerry_objects::{Kind, Status};
use skerry_protocol::{NodeName, capability};

use super::binding;
use super::claim::{Verdict, judge};
use super::index::users;
use super::model::{Class, ONE_POD, Volume, spans_nodes};
use crate::scheduler::NodeSelector;
use crate::state::State;
use crate::store::Key;
use crate::view::{Gate, NodeView, Stage, View};

#[derive(Default)]
pub(crate) struct Placement {
    needs: Vec<Need>,
    /// What each disk can still take, where that is known and a volume has yet to get a node.
    room: BTreeMap<NodeName, u64>,
}

struct Need {
    claim: Key,
    bytes: u64,
    /// The volume that it has, or else those that it could have, the smallest first.
    volumes: Vec<(Key, Arc<Volume>)>,
    /// Makes one where none of those will do.
    class: Option<Class>,
    /// Where its class lets a directory be made.
    topology: Option<NodeSelector>,
    /// Another pod has the volume there, and it is for one node at a time.
    held_on: Option<NodeName>,
}

enum Choice<'a> {
    Take(&'a Key, &'a Volume),
    Make(&'a Class),
}

impl Placement {
    pub(crate) fn objection(&self, name: &NodeName, node: &NodeView) -> Option<&'static str> {
        self.choose(name, node).err()
    }

    /// One choice for each need.
    fn choose(&self, name: &NodeName, node: &NodeView) -> Result<Vec<Choice<'_>>, &'static str> {
        let (mut choices, mut room) =
            (Vec::new(), self.room.get(name).copied().unwrap_or(u64::MAX));
        for need in &self.needs {
            if !node.can(capability::VOLUMES) {
                return Err("node(s) had an agent that is too old for persistent volumes");
            }
            if need.held_on.as_ref().is_some_and(|other| other != name) {
                return Err(
                    "node(s) could not mount a ReadWriteOnce volume in use on another node",
                );
            }
            let is_taken = |key: &Key| {
                choices.iter().any(|it| matches!(it, Choice::Take(taken, _) if *taken == key))
            };
            let here = || need.volumes.iter().filter(|(_, volume)| volume.is_on(name, node));
            let found = here().find(|(key, volume)| volume.suits(node) && !is_taken(key));
            let (choice, new_bytes) = match (found, &need.class) {
                (Some((key, volume)), _) => {
                    let is_new = volume.handle().is_some() && volume.node.is_none();
                    (Choice::Take(key, volume), is_new.then_some(volume.backing.capacity_bytes))
                }
                (None, Some(class)) => (Choice::Make(class), Some(need.bytes)),
                (None, None) if here().any(|(_, volume)| !volume.suits(node)) => {
                    return Err("node(s) had no --allow-path for a volume on the host");
                }
                (None, None) => {
                    return Err("node(s) didn't match PersistentVolume's node affinity");
                }
            };
            if let Some(bytes) = new_bytes {
                if need.topology.as_ref().is_some_and(|it| !it.matches(name, &node.labels)) {
                    return Err("node(s) didn't match the StorageClass's allowedTopologies");
                }
                room = room.checked_sub(bytes).ok_or("node(s) did not have enough free storage")?;
            }
            choices.push(choice);
        }
        Ok(choices)
    }
}

/// An error is why the pod can run nowhere.
pub(crate) fn placement(state: &State, pod: &Key) -> Result<Placement, String> {
    let (view, index) = (&state.view, &state.view.volumes);
    let needs = index.used_by.get(pod).map(|claim| need(view, pod, claim));
    let mut needs = needs.collect::<Result<Vec<_>, _>>()?;
    // The claim with the fewest to choose from goes first, so that no other takes its only one.
    needs.sort_by_key(|need| need.volumes.len());
    let takes_room = needs.iter().any(|need| {
        need.class.is_some() || need.volumes.iter().any(|(_, volume)| volume.node.is_none())
    });
    let nodes = takes_room.then(|| index.disks.keys()).into_iter().flatten();
    let room = nodes.filter_map(|node| Some((node.clone(), index.room(node)?))).collect();
    Ok(Placement { needs, room })
}

fn need(view: &View, pod: &Key, key: &Key) -> Result<Need, String> {
    let (index, title) = (&view.volumes, format!("persistentvolumeclaim {:?}", key.name));
    let claim = index.claims.get(key).ok_or_else(|| format!("{title} not found"))?;
    if claim.deleting {
        return Err(format!("{title} is being deleted"));
    }
    let (volumes, class) = match (judge(view, key, claim), index.bound_volume(key)) {
        (Verdict::Lost(why), _) => return Err(format!("{title} is lost: {why}")),
        (Verdict::Stuck(_, why), _) => return Err(format!("{title} is not bound: {why}")),
        (Verdict::AwaitPod(class), _) => {
            (index.offers(claim), claim.refusal(&class).is_none().then_some(class))
        }
        (_, Some(bound)) => (vec![bound], None),
        (_, None) => return Err(format!("{title} is not bound yet")),
    };
    let holders = users(view, key).filter(|(other, it)| {
        *other != pod && it.stage != Stage::Finished && !takes_over(view, pod, other)
    });
    let holder = holders.filter_map(|(other, it)| Some((other, it.node()?))).next();
    if let Some((other, _)) = holder.filter(|_| claim.modes.contains(ONE_POD)) {
        return Err(format!("{title} is {ONE_POD}, and the pod {} has it", other.name));
    }
    let is_shared = volumes.iter().all(|(_, volume)| spans_nodes(&volume.modes));
    Ok(Need {
        claim: key.clone(),
        bytes: claim.bytes,
        topology: index.classes.get(claim.class_name()).and_then(|it| it.topology.clone()),
        held_on: holder.filter(|_| !is_shared).map(|(_, node)| node.clone()),
        volumes: volumes.into_iter().map(|(key, volume)| (key.clone(), volume.clone())).collect(),
        class,
    })
}

/// Whether the pod is a Deployment's next version, which starts only when the other has stopped.
fn takes_over(view: &View, pod: &Key, other: &Key) -> bool {
    let [new, old] = [pod, other].map(|key| view.controller_of(key, Kind::ReplicaSet));
    let [ours, theirs] = [new, old].map(|set| view.controller_of(set?, Kind::Deployment));
    let is_gated = view.pod(pod).is_some_and(|pod| pod.gate != Gate::Open);
    is_gated && new != old && ours.is_some() && ours == theirs
}

/// Gives the pod's unbound claims their volumes, on the node that it is being bound to.
pub(crate) fn bind(state: &mut State, pod: &Key, name: &NodeName) -> Result<(), Status> {
    let refused = |why: &str| Status::forbidden(format!("{pod} cannot run on {name}: {why}"));
    let placement = placement(state, pod).map_err(|why| refused(&why))?;
    let Some(node) = state.view.node(name) else { return Ok(()) };
    let choices = placement.choose(name, node).map_err(refused)?;
    for (need, choice) in placement.needs.iter().zip(choices) {
        let homeless = match choice {
            Choice::Make(class) => Some(binding::provision(state, &need.claim, class)?),
            Choice::Take(key, volume) => {
                binding::join(state, &need.claim, key)?;
                (volume.handle().is_some() && volume.node.is_none()).then(|| key.clone())
            }
        };
        homeless.map_or(Ok(()), |volume| binding::settle_on(state, &volume, name))?;
    }
    Ok(())
}
