//! The routes of a store that was restored from a backup.

use std::time::Duration;

use serde_json::json;
use skerry_objects::Status;
use skerry_protocol::api::Request;
use tokio::sync::mpsc;

use super::{Api, Reply, number};
use crate::backup;
use crate::json::to_bytes;

/// Streamed, since the wait may be longer than that for a reply.
pub(super) async fn preview(api: &Api, request: &Request) -> Result<Reply, Status> {
    let wait = Duration::from_secs(number(request, "waitSeconds")?.unwrap_or(0));
    if !api.engine.read(|core, _| Ok(core.fleet.is_held())).await? {
        return Err(Status::new(409, "Conflict", "the controller is not held by a restore"));
    }
    let (api, (sender, answer)) = (api.clone(), mpsc::channel(1));
    tokio::spawn(async move {
        tokio::select! {
            nodes = backup::preview(&api, wait) => {
                let piece = nodes.map(|nodes| to_bytes(&json!(nodes)));
                let _ = sender.send(piece.map_err(|status| status.message)).await;
            }
            () = sender.closed() => {}
        }
    });
    Ok(Reply::stream(answer))
}

pub(super) async fn resume(api: &Api) -> Result<Reply, Status> {
    let resumed = api.engine.write(|core| {
        let held = core.fleet.is_held();
        core.fleet.resume(&mut core.state);
        Ok(held)
    });
    Ok(Reply::json(200, &json!({ "resumed": resumed.await? })))
}
