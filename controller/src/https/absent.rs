//! Kinds that Skerry lacks, and that `kubectl apply --prune` lists whatever it was given. It stops at
//! the first one that discovery does not name, so these can be listed, and there never are any.

use serde_json::json;
use skerry_objects::{Kind, Status};
use skerry_protocol::api::{Method, Request};

use super::response::{self, Response};

/// Kind, API version, and whether it has a namespace.
pub(super) const KINDS: [(&str, &str, bool); 1] = [("ReplicationController", "v1", true)];

pub(super) fn plural(kind: &str) -> String {
    format!("{}s", kind.to_lowercase())
}

/// `None` unless the path is about one of them.
pub(super) fn answer(request: &Request) -> Option<Result<Response, Status>> {
    let path = request.path.strip_prefix("/api/").or(request.path.strip_prefix("/apis/"))?;
    KINDS.into_iter().find_map(|(kind, api_version, _)| {
        let parts: Vec<_> = path.strip_prefix(api_version)?.strip_prefix('/')?.split('/').collect();
        let (["namespaces", _, resource, rest @ ..] | [resource, rest @ ..]) = &parts[..] else {
            return None;
        };
        if *resource != plural(kind) {
            return None;
        }
        let lacking = Kind::of(&json!({ "apiVersion": api_version, "kind": kind })).err()?.message;
        Some(match (request.method, rest) {
            (Method::Get, []) if !request.flag("watch") => {
                let kind = format!("{kind}List");
                let list =
                    json!({ "apiVersion": api_version, "kind": kind, "metadata": {}, "items": [] });
                Ok(response::json(&list))
            }
            (Method::Get, [_, ..]) => Err(Status::new(404, "NotFound", lacking)),
            _ => Err(Status::new(405, "MethodNotAllowed", lacking)),
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kind_leaves_the_list_when_it_is_built() {
        for (kind, ..) in KINDS {
            assert!(Kind::ALL.iter().all(|built| built.name() != kind), "{kind}");
        }
    }
}
