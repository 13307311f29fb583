//! `log`. A log stays on its device, which is asked for the part that is wanted.

use jiff::Timestamp;
use skerry_io::Piece;
use skerry_objects::Status;
use skerry_protocol::api::Request;
use skerry_protocol::query::{LogQuery, Query};
use tokio::sync::mpsc;

use super::{container, unavailable};
use crate::api::{Api, Reply, number};
use crate::core::Core;
use crate::gateway::Peer;
use crate::store::Key;

pub(super) async fn log(api: &Api, key: Key, request: &Request) -> Result<Reply, Status> {
    let limit = match number(request, "limitBytes")? {
        Some(0) => return Err(Status::bad_request("limitBytes must be greater than 0")),
        limit => limit,
    };
    if request.param("stream").is_some_and(|stream| stream != "All") {
        return Err(Status::bad_request("stream must be All: a log does not keep the two apart"));
    }
    let request = request.clone();
    let (peer, query) = api.engine.read(move |core, _| query(core, &key, &request)).await?;
    let pieces = api.gateway.query(peer, Query::Logs(query)).await;
    Ok(Reply::stream(match limit {
        Some(limit) => first_bytes(pieces, limit.try_into().unwrap_or(usize::MAX)),
        None => pieces,
    }))
}

fn query(core: &Core, key: &Key, request: &Request) -> Result<(Peer, LogQuery), Status> {
    let container = container(&core.state.store.require(key)?, request)?;
    let waiting = |why| {
        Status::bad_request(format!(
            "container {container:?} in pod {:?} is waiting to start: {why}",
            key.name
        ))
    };
    let pod = core.state.view.pod(key).filter(|pod| pod.template.is_some());
    let pod = pod.ok_or_else(|| waiting("its image is not available"))?;
    let node = pod.node().ok_or_else(|| waiting("the pod has no node yet"))?;
    let away = || {
        unavailable(format!("node {node} is not connected, and a pod's log stays on its device"))
    };
    let now = core.state.now.wall;
    let query = LogQuery {
        pod: pod.uid,
        container,
        follow: request.flag("follow"),
        previous: request.flag("previous"),
        tail_lines: number(request, "tailLines")?,
        since_seconds: since(request, now)?,
        timestamps_from: request.flag("timestamps").then(|| now.as_millisecond()),
    };
    Ok((core.fleet.peer(node).ok_or_else(away)?.clone(), query))
}

/// A device's clock may be wrong, so it is told an age and never a time.
fn since(request: &Request, now: Timestamp) -> Result<Option<u64>, Status> {
    match (number(request, "sinceSeconds")?, request.param("sinceTime")) {
        (seconds, None) => Ok(seconds),
        (None, Some(time)) => {
            let bad =
                |_| Status::bad_request("sinceTime must be a time such as 2030-01-31T12:00:00Z");
            let age = now.duration_since(time.parse().map_err(bad)?).as_millis();
            Ok(Some(u64::try_from(age).unwrap_or(0).div_ceil(1000)))
        }
        _ => Err(Status::bad_request("at most one of sinceTime and sinceSeconds may be given")),
    }
}

/// Then hangs up, so that the device stops sending.
fn first_bytes(mut pieces: mpsc::Receiver<Piece>, mut left: usize) -> mpsc::Receiver<Piece> {
    let (sender, receiver) = mpsc::channel(1);
    tokio::spawn(async move {
        while left > 0 {
            let mut piece = tokio::select! {
                piece = pieces.recv() => piece?,
                () = sender.closed() => break,
            };
            if let Ok(bytes) = &mut piece {
                bytes.truncate(left);
                left -= bytes.len();
            }
            sender.send(piece).await.ok()?;
        }
        Some(())
    });
    receiver
}

#[cfg(test)]
mod tests {
    use skerry_protocol::api::Method;

    use super::*;

    #[test]
    fn a_time_becomes_an_age_that_misses_no_line() {
        let now = "2030-01-01T00:01:00.2Z".parse().unwrap();
        let age = |time| since(&Request::new(Method::Get, "").with_param("sinceTime", time), now);
        assert_eq!(age("2030-01-01T01:00:00+01:00"), Ok(Some(61)));
        assert_eq!(age("2031-01-01T00:00:00Z"), Ok(Some(0)));
        assert_eq!(age("yesterday").unwrap_err().code, 400);
    }
}
