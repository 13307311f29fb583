//! The addresses at which devices are told to look for the controller.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use skerry_io::{BrokerUrl, anchors_from_pem};
use skerry_objects::Status;
use skerry_protocol::enrol::{BrokerAccess, Trust};
use skerry_protocol::upkeep::{MAX_BROKERS, digest};

use super::Reported;
use crate::api::Api;
use crate::core::Core;
use crate::store::Store;
use crate::trust::Record;

/// The list goes to every device, and is part of each answer to its reports.
const MAX_LIST_BYTES: usize = 8 << 10;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Brokers {
    list: Vec<BrokerAccess>,
}

impl Record for Brokers {
    const ROWS: &'static str = "_brokers";
}

pub(crate) fn announced(store: &Store) -> Result<Vec<BrokerAccess>, Status> {
    Ok(Brokers::read(store, "")?.unwrap_or_default().list)
}

#[derive(Deserialize)]
pub(super) struct Order {
    urls: Vec<String>,
    /// Without it, the brokers are known as the present one is.
    trust: Option<Known>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum Known {
    Embedded,
    System,
    /// In PEM.
    Ca(String),
}

pub(super) async fn set(api: &Api, Order { urls, trust }: Order) -> Result<Value, Status> {
    let bad = |error: &dyn std::fmt::Display| Status::bad_request(error.to_string());
    let authority = &api.trust.authority;
    let trust = match trust {
        None => api.trust.devices.trust.clone(),
        Some(Known::Embedded) => authority.broker_trust(),
        Some(Known::System) => Trust::System,
        Some(Known::Ca(pem)) => {
            Trust::Anchors(anchors_from_pem(pem.as_bytes()).map_err(|it| bad(&it))?)
        }
    };
    let (trust, mut list) = (authority.pins(&trust).1, Vec::new());
    if urls.len() > MAX_BROKERS {
        return Err(bad(&format!("devices are told at most {MAX_BROKERS} addresses")));
    }
    for url in urls {
        let url: BrokerUrl = url.parse().map_err(|it| bad(&it))?;
        // Agents of earlier releases could not read it.
        if url.each().len() > 1 {
            return Err(bad(&"give each address by itself, without commas"));
        } else if !url.tls && matches!(trust, Trust::Cluster(_)) {
            return Err(bad(&format!(
                "{url} has no TLS, and the embedded broker takes nothing else"
            )));
        }
        list.push(BrokerAccess { url: url.expose().to_owned(), trust: trust.clone() });
    }
    if skerry_protocol::encode(&list).len() > MAX_LIST_BYTES {
        return Err(bad(
            &"the list is too long for devices; give only the CA that the broker needs",
        ));
    }
    let written = api.engine.write(move |core| {
        Brokers { list }.write(&mut core.state.store, "")?;
        core.fleet.review_orders(&mut core.state);
        status(core)
    });
    written.await
}

pub(super) fn status(core: &Core) -> Result<Value, Status> {
    let (store, view) = (&core.state.store, &core.state.view);
    let list = announced(store)?;
    let (wanted, mut nodes) = (digest(&list), Vec::new());
    for (name, node) in view.nodes().filter(|(_, node)| node.was_heard) {
        let report = Reported::read(store, name.as_str())?.unwrap_or_default();
        let knows = report.brokers.map(|held| held == wanted);
        nodes.push(json!({ "name": name, "ready": node.ready, "knows": knows, "via": report.via }));
    }
    // Without their passwords.
    let urls = list.iter().filter_map(|it| Some(it.url.parse::<BrokerUrl>().ok()?.to_string()));
    Ok(json!({ "urls": Vec::from_iter(urls), "nodes": nodes }))
}
