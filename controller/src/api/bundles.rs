//! The calls that make a bundle for nodes without a link, and that take in the status which comes back.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufWriter, Read};
use std::time::Duration;

use serde::Deserialize;
use serde_json::json;
use skerry_objects::Status;
use skerry_objects::selector::LabelSelector;
use skerry_protocol::api::{Method, Request};
use skerry_protocol::bundle::{BundleError, Direction, Homecoming, Reader, Subject, Writer};
use skerry_protocol::keys::{PublicKey, SecretKey};
use skerry_protocol::{Digest, NodeName, encode, parcel};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use crate::api::{Api, PIECE_BYTES, Pieces, Reply, order};
use crate::authority::Authority;
use crate::core::Core;
use crate::fleet::{Fleet, Shipment};
use crate::images::Kept;

const PATH: &str = "/apis/skerry.dev/v1/bundles";
/// A site's worth. Their documents are in memory together.
const MAX_NODES: usize = 250;
/// For the images of new pods to come from their registries.
const SETTLE_WITHIN: Duration = Duration::from_secs(60);
const LOOK_EVERY: Duration = Duration::from_millis(50);
const MAX_WARNINGS: usize = 20;

#[derive(Deserialize, Default)]
#[serde(default, deny_unknown_fields)]
struct Choice {
    nodes: BTreeSet<NodeName>,
    /// Of more nodes, by label.
    selector: Option<String>,
}

/// `None` for a request that is about something else. It has been authorized.
pub(crate) async fn answer(api: &Api, request: &Request) -> Option<Result<Reply, Status>> {
    Some(match (request.method, request.path.strip_prefix(PATH)?.trim_end_matches('/')) {
        _ if request.param("dryRun").is_some() => {
            Err(Status::bad_request("this call has no dry run"))
        }
        (Method::Post, "") => export(api, request).await,
        (Method::Post, "/status") => import(api, request).await,
        _ => Err(Status::unknown_route()),
    })
}

fn choose(core: &Core, Choice { mut nodes, selector }: Choice) -> Result<Vec<NodeName>, Status> {
    if let Some(selector) = selector {
        let selector =
            LabelSelector::parse(&selector).map_err(|it| Status::bad_request(it.to_string()))?;
        let members = core.state.view.nodes().filter(|(_, node)| node.certificate.is_some());
        nodes.extend(
            members.filter(|(_, node)| selector.matches(&node.labels)).map(|it| it.0.clone()),
        );
    }
    match nodes.len() {
        0 => Err(Status::bad_request("no node that a device has joined as is chosen")),
        1..=MAX_NODES => Ok(nodes.into_iter().collect()),
        count => Err(Status::bad_request(format!(
            "{count} nodes are chosen, and a bundle is for at most {MAX_NODES}"
        ))),
    }
}

/// The pods that a bundle would have to leave out, and whether any is only waiting for a moment.
fn unsettled(core: &Core, nodes: &[NodeName]) -> (Vec<String>, bool) {
    let (view, queue) = (&core.state.view, &core.state.queue);
    let pods = nodes.iter().flat_map(|node| view.pods_of_node(node));
    let unpinned = Vec::from_iter(pods.filter(|(key, _)| view.unpinned.contains(key)));
    let is_busy = queue.deadline() == Some(Duration::ZERO)
        || unpinned.iter().any(|(_, pod)| pod.plight.is_none());
    let warning = |(key, _)| {
        format!("the bundle lacks the image of pod {key}; `skerry describe pod` says why")
    };
    (unpinned.into_iter().take(MAX_WARNINGS).map(warning).collect(), is_busy)
}

async fn export(api: &Api, request: &Request) -> Result<Reply, Status> {
    let choice: Choice = order(request)?;
    let busy = |_| {
        Status::new(429, "TooManyRequests", "another bundle is being made; try again in a moment")
    };
    let slot = api.exports.clone().try_acquire_owned().map_err(busy)?;
    let visit = api.engine.write(move |core| {
        let nodes = choose(core, choice)?;
        core.fleet.visit(&mut core.state, &nodes).map(|()| nodes)
    });
    let (nodes, began) = (visit.await?, Instant::now());
    let warnings = loop {
        let nodes = nodes.clone();
        match api.engine.read(move |core, _| Ok(unsettled(core, &nodes))).await? {
            (_, true) if began.elapsed() < SETTLE_WITHIN => sleep(LOOK_EVERY).await,
            (warnings, _) => break warnings,
        }
    };
    let visited = nodes.clone();
    let ended = api.engine.write(move |core| {
        Fleet::end_visit(&mut core.state, &visited);
        Ok(())
    });
    ended.await?;

    let blobs = api.blobs.clone();
    // In one step of the core, so that no image is collected meanwhile.
    let gathered = api.engine.read(move |core, _| {
        let each = nodes.iter().map(|node| core.fleet.shipment(&core.state, &core.network, node));
        let shipments = each.collect::<Result<Vec<_>, _>>()?;
        let kept = blobs.keep(|image| shipments.iter().any(|it| it.images.contains(image)));
        let unlisted =
            |error| Status::new(500, "InternalError", format!("cannot list the images: {error}"));
        Ok((shipments, kept.map_err(unlisted)?))
    });
    let ((shipments, kept), (sender, pieces)) = (gathered.await?, mpsc::channel(1));
    tokio::task::spawn_blocking(move || {
        let out = BufWriter::with_capacity(PIECE_BYTES, Pieces(&sender));
        if let Err(error) = write(out, shipments, &kept) {
            drop(sender.blocking_send(Err(error.to_string())));
        }
        drop(slot);
    });
    Ok(Reply { warnings, ..Reply::stream(pieces) })
}

/// Each image has a key of its own, which only the nodes that are assigned it are given.
fn write(out: impl io::Write, shipments: Vec<Shipment>, kept: &Kept) -> io::Result<()> {
    let mut keys = BTreeMap::new();
    for image in shipments.iter().flat_map(|it| &it.images) {
        keys.insert(*image, SecretKey::generate().map_err(io::Error::other)?);
    }
    let mut writer = Writer::new(out, Direction::ToDevices)?;
    for Shipment { node, keys: (own, device), mut consignment, images } in shipments {
        consignment.images =
            images.iter().filter_map(|it| Some((*it, keys.get(it)?.clone()))).collect();
        writer.add(Subject::Node(node), (&own, &device), &encode(&consignment))?;
    }
    for (image, key) in keys {
        let mut content = Vec::new();
        kept.open(&image).and_then(|mut file| file.read_to_end(&mut content)).map_err(|error| {
            io::Error::other(format!("cannot read the image {image}: {error}; push it again"))
        })?;
        if Digest::of(&content) != image {
            return Err(kept.blobs.discard_damaged(&image));
        }
        let public = key.public().map_err(io::Error::other)?;
        writer.add(Subject::Image(image), (&key, &public), &parcel::pack(&content, None)?)?;
    }
    writer.finish().map(drop)
}

/// `None` if it is sealed to none of this cluster's keys.
fn read(
    file: &[u8],
    authority: &Authority,
) -> Result<Option<(NodeName, PublicKey, Homecoming)>, BundleError> {
    let mut reader = Reader::new(file, Direction::ToController)?;
    let Some(Subject::Node(name)) = reader.next_part()? else { return Err(BundleError::Damaged) };
    let mut keys = authority.generations().into_iter().filter_map(|it| authority.session_key(it.0));
    let Some(writer) = keys.find_map(|key| reader.open(&key)) else { return Ok(None) };
    match (reader.value()?, reader.next_part()?) {
        (homecoming, None) => Ok(Some((name, writer, homecoming))),
        _ => Err(BundleError::Damaged),
    }
}

async fn import(api: &Api, request: &Request) -> Result<Reply, Status> {
    let file = request.body.clone();
    let taken = api.engine.write(move |core| {
        let refusal = |why: &dyn std::fmt::Display| Status::new(422, "Invalid", why.to_string());
        let (name, writer, homecoming) =
            read(&file, &core.authority).map_err(|error| refusal(&error))?.ok_or_else(|| {
                refusal(&"it is from another cluster, or sealed to keys that are retired")
            })?;
        let pods = &homecoming.status.pods;
        let ready = pods.iter().filter(|pod| pod.ready).count();
        let answer = json!({ "node": name, "pods": pods.len(), "ready": ready });
        core.fleet.take_carried(&mut core.state, (&name, writer), homecoming).map(|()| answer)
    });
    Ok(Reply::json(200, &taken.await?))
}
