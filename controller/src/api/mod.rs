//! The API: a verb, a path and a body, as in Kubernetes. Every door hands its requests to
//! [`Api::call`], which has the core's thread do whatever reads or writes objects.

mod apply;
mod bundles;
pub(crate) mod connect;
mod dashboard;
mod delete;
pub(crate) mod metrics;
mod objects;
mod options;
mod pace;
mod pieces;
mod read;
mod repeats;
mod restore;
mod route;
mod save;
mod scale;
mod service;
mod upload;
mod watch;
mod write;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde_json::Value;
use skerry_io::{Duplex, Piece};
use skerry_objects::{Problem, Status};
use skerry_protocol::api::Request;
use tokio::sync::mpsc;

pub(crate) use pace::Pace;
pub(crate) use pieces::{PIECE_BYTES, Pieces};
pub(crate) use route::{APPLY_PATH, Route};
pub(crate) use scale::scale_to;
pub(crate) use service::Api;
pub(crate) use upload::place;
pub(crate) use watch::Watches;

use crate::access::Caller;
use crate::json::to_bytes;
use crate::state::State;

/// Each is a header, and the deletion of a collection can raise one for every object.
const MAX_WARNINGS: usize = 64;

#[derive(Debug)]
pub(crate) struct Reply {
    pub code: u16,
    pub warnings: Vec<String>,
    pub content: Content,
}

#[derive(Debug)]
pub(crate) enum Content {
    Whole(Bytes),
    Stream(mpsc::Receiver<Piece>),
    /// A connection into a pod, already open.
    Duplex(Duplex),
}

impl Reply {
    pub(crate) fn json(code: u16, body: &Value) -> Self {
        Self { code, warnings: Vec::new(), content: Content::Whole(to_bytes(body)) }
    }

    pub(crate) fn duplex(duplex: Duplex) -> Self {
        Self { code: 200, warnings: Vec::new(), content: Content::Duplex(duplex) }
    }

    pub(crate) fn stream(pieces: mpsc::Receiver<Piece>) -> Self {
        Self { code: 200, warnings: Vec::new(), content: Content::Stream(pieces) }
    }

    fn with_warnings(self, warnings: &[Problem]) -> Self {
        let mut warnings: Vec<_> =
            warnings.iter().take(MAX_WARNINGS).map(Problem::to_string).collect();
        warnings.dedup();
        Self { warnings, ..self }
    }
}

impl From<Status> for Reply {
    fn from(status: Status) -> Self {
        Self::json(status.code, &status.to_json())
    }
}

pub(crate) fn body(request: &Request) -> Result<Value, Status> {
    serde_json::from_slice(&request.body)
        .map_err(|error| Status::bad_request(format!("the body is not valid JSON: {error}")))
}

pub(crate) fn order<T: DeserializeOwned>(request: &Request) -> Result<T, Status> {
    serde_json::from_value(body(request)?)
        .map_err(|error| Status::bad_request(format!("the body cannot be read: {error}")))
}

pub(crate) fn number(request: &Request, name: &str) -> Result<Option<u64>, Status> {
    let parse = |text: &str| {
        text.parse().map_err(|_| {
            Status::bad_request(format!("{name} must be a whole number of zero or more"))
        })
    };
    request.param(name).map(parse).transpose()
}

/// A write by the administrator, for a caller that drives the core without a door.
pub(crate) fn mutate(state: &mut State, route: Route, request: &Request) -> Result<Reply, Status> {
    write::mutate(state, &Caller::admin(), route, request)
}

#[cfg(test)]
pub(crate) fn list(
    store: &crate::store::Store,
    scope: route::Scope,
    request: &Request,
) -> Result<Reply, Status> {
    read::list(store, &crate::view::View::default(), &read::Selection::of(scope, request)?, request)
}
