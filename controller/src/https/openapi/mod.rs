//! OpenAPI documents. They are built for each request and not kept, since they are large and a
//! controller is mostly idle.

mod paths;
mod schemas;

use std::sync::Arc;

use http::HeaderMap;
use http::header::{ACCEPT, ETAG, IF_NONE_MATCH};
use serde_json::{Map, Value, json};
use skerry_objects::{Catalog, Status};
use skerry_protocol::Digest;
use tokio::sync::Mutex;

use super::response::{self, JSON, Response};
use super::served::{self, Served};
use super::upgrade::words;
use crate::json::to_bytes;

const V2_PROTOBUF: &str = "application/com.github.proto-openapi.spec.v2.v1.0+protobuf";
/// In protobuf: `swagger: "2.0"`, and no paths and no definitions.
const V2_EMPTY: &[u8] = b"\x0a\x032.0\x42\x00\x4a\x00";

/// One document at a time, which bounds the memory that it takes.
#[derive(Default)]
pub(super) struct Builder(Arc<Mutex<()>>);

impl Builder {
    /// `path` is what follows `/openapi`.
    pub(super) async fn answer(
        &self,
        catalog: Catalog,
        path: &[&str],
        headers: &HeaderMap,
    ) -> Result<Response, Status> {
        let mut served = served::all(&catalog);
        served.retain(|it| it.stored.is_some());
        let root = match path {
            ["v2"] => return Ok(version_2(headers)),
            ["v3"] => return Ok(response::json(&index(&served))),
            ["v3", root @ ..] => root.join("/"),
            _ => return Err(Status::unknown_route()),
        };
        served.retain(|it| it.root() == root);
        if served.is_empty() {
            return Err(Status::unknown_route());
        }
        let turn = self.0.clone().lock_owned().await;
        let built = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            to_bytes(&document(&served))
        });
        let body = built.await.map_err(|it| Status::new(500, "InternalError", it.to_string()))?;
        // kubectl keeps a copy, and asks at each `apply` whether that is still good.
        let tag = format!("\"{}\"", Digest::of(&body).hex());
        let mut response = if words(headers, IF_NONE_MATCH).any(|known| known == tag) {
            response::new(304, JSON, response::whole(""))
        } else {
            response::new(200, JSON, response::whole(body))
        };
        response.headers_mut().extend(tag.parse().ok().map(|tag| (ETAG, tag)));
        Ok(response)
    }
}

fn index(served: &[Served]) -> Value {
    let entry = |root: String| {
        (root.clone(), json!({ "serverRelativeURL": format!("/openapi/v3/{root}") }))
    };
    json!({ "paths": served.iter().map(Served::root).map(entry).collect::<Value>() })
}

fn document(served: &[Served]) -> Value {
    let (mut paths, mut schemas) = (Map::new(), Map::new());
    for it in served {
        let Some(resource) = &it.stored else { continue };
        let (name, definitions) = resource.definitions();
        schemas::add(it, &name, definitions, &mut schemas);
        paths.extend(paths::of(it, &name));
    }
    let mut document = json!({ "openapi": "3.0.0", "info": info() });
    document["paths"] = paths.into();
    document["components"]["schemas"] = schemas.into();
    document
}

fn info() -> Value {
    json!({ "title": "Skerry", "version": env!("CARGO_PKG_VERSION") })
}

/// kubectl insists on one before it applies a `List`. Finding no schema, it leaves the checks to the server.
fn version_2(headers: &HeaderMap) -> Response {
    if words(headers, ACCEPT).any(|it| it.ends_with("+protobuf")) {
        return response::new(200, V2_PROTOBUF, response::whole(V2_EMPTY));
    }
    response::json(&json!({ "swagger": "2.0", "info": info(), "paths": {}, "definitions": {} }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_reference_leads_somewhere_and_lists_merge_as_the_api_merges_them() {
        let document = document(&served::all(&Catalog::default()));
        let text = document.to_string();
        let references: Vec<_> = text.split("\"$ref\":\"#").skip(1).collect();
        assert!(references.len() > 100);
        for reference in references.iter().filter_map(|rest| rest.split('"').next()) {
            assert!(document.pointer(reference).is_some(), "{reference}");
        }
        let spec = &document["components"]["schemas"]["io.k8s.api.core.v1.PodSpec"]["properties"];
        assert_eq!(spec["containers"]["x-kubernetes-patch-merge-key"], "name");
        assert_eq!(spec["tolerations"]["x-kubernetes-patch-strategy"], Value::Null);
    }
}
