//! Gets and lists, and the selectors that they share with watches.

use std::ops::ControlFlow;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use bytes::Bytes;
use serde_json::{Value, json};
use skerry_objects::selector::{FieldSelector, LabelSelector, labels_of};
use skerry_objects::{Problem, Resource, Schema, Status};
use skerry_protocol::api::Request;

use super::route::{Part, Scope};
use super::{Content, Reply, number, options};
use crate::json::to_bytes;
use crate::state::State;
use crate::store::{Key, Store};
use crate::view::{Entry, View};

/// A page ends once it is this large, so that one list never holds a whole fleet in memory.
pub(super) const PAGE_BYTES: usize = 1 << 20;

#[derive(Debug, Clone)]
pub(crate) struct Selection {
    pub resource: Resource,
    pub scope: Scope,
    labels: LabelSelector,
    fields: FieldSelector,
}

impl Selection {
    /// Of a built-in kind.
    pub(crate) fn of(scope: Scope, request: &Request) -> Result<Self, Status> {
        Self::served(scope.kind.into(), scope, request)
    }

    pub(super) fn served(
        resource: Resource,
        scope: Scope,
        request: &Request,
    ) -> Result<Self, Status> {
        let bad =
            |error: skerry_objects::selector::SelectorError| Status::bad_request(error.to_string());
        let labels = LabelSelector::parse(request.param("labelSelector").unwrap_or_default())
            .map_err(bad)?;
        let fields = FieldSelector::parse(
            resource.clone(),
            request.param("fieldSelector").unwrap_or_default(),
        )
        .map_err(bad)?;
        Ok(Self { resource, scope, labels, fields })
    }

    /// Whether the key leaves the question open, so that the object is worth parsing.
    pub(super) fn may_match(&self, key: &Key) -> bool {
        self.scope.holds(key) && self.name().is_none_or(|name| name == &*key.name)
    }

    fn name(&self) -> Option<&str> {
        self.fields.exact("metadata.name")
    }

    /// Rules a row out without parsing it, where its name or the view can.
    fn skips(&self, view: &View, row: &str) -> bool {
        let node = self.fields.exact("spec.nodeName").filter(|node| !node.is_empty());
        if self.labels.is_empty() && self.name().is_none() && node.is_none() {
            return false;
        }
        let Some(key) = Key::parse(row, |_| Some(self.scope.kind)) else { return false };
        let is_other = |entry: &Entry| {
            let placed = entry.pod().and_then(|pod| pod.node());
            !self.labels.matches(&entry.meta.labels)
                || placed.zip(node).is_some_and(|(placed, node)| placed.as_str() != node)
        };
        !self.may_match(&key) || view.objects.get(&key).is_some_and(is_other)
    }

    pub(crate) fn matches(&self, object: &[u8]) -> bool {
        (self.labels.is_empty() && self.fields.is_empty())
            || serde_json::from_slice(object).is_ok_and(|object| {
                self.fields.matches(&object) && self.labels.matches(&labels_of(&object))
            })
    }
}

/// Where a list goes on. Later pages show the store as it is then, under the first page's revision:
/// a watch from that revision repeats what changed in between, and misses nothing.
#[derive(Debug, Clone)]
pub(crate) struct Cursor {
    revision: u64,
    after: String,
}

pub(crate) struct Page {
    pub items: Vec<Bytes>,
    pub revision: u64,
    pub next: Option<Cursor>,
}

pub(crate) fn page(
    store: &Store,
    view: &View,
    selection: &Selection,
    from: Option<Cursor>,
    limit: usize,
) -> Result<Page, Status> {
    let prefix = Key::prefix(selection.scope.kind, selection.scope.namespace.as_deref());
    let revision = from.as_ref().map_or(store.revision(), |cursor| cursor.revision);
    let mut page = Page { items: Vec::new(), revision, next: None };
    let schema = selection.resource.schema();
    let (mut bytes, mut last) = (0, String::new());
    let after = from.map(|cursor| format!("{prefix}{}", cursor.after));
    // Within one namespace, a name narrows the scan itself.
    let name = selection.name().filter(|_| selection.scope.namespace.is_some()).unwrap_or_default();
    store.scan(&format!("{prefix}{name}"), after.as_deref(), |row, object| {
        if selection.skips(view, row) || !selection.matches(object) {
            return ControlFlow::Continue(());
        }
        if page.items.len() >= limit || bytes >= PAGE_BYTES {
            page.next = Some(Cursor { revision, after: std::mem::take(&mut last) });
            return ControlFlow::Break(());
        }
        bytes += object.len();
        row[prefix.len()..].clone_into(&mut last);
        page.items.push(presented(&schema, object));
        ControlFlow::Continue(())
    })?;
    Ok(page)
}

/// A stored object as a reader of this version sees it. Only a custom one needs parsing.
pub(super) fn presented(schema: &Schema, object: &[u8]) -> Bytes {
    match schema.resource.kind.is_custom().then(|| serde_json::from_slice(object)) {
        Some(Ok(mut object)) => {
            schema.present(&mut object);
            to_bytes(&object)
        }
        _ => Bytes::copy_from_slice(object),
    }
}

pub(super) fn get(
    state: &State,
    key: &Key,
    part: Option<Part>,
    request: &Request,
) -> Result<Reply, Status> {
    check_revision(&state.store, request)?;
    let (resource, mut object) = (state.catalog.resource(key.kind), state.store.require(key)?);
    resource.schema().present(&mut object);
    if part == Some(Part::Scale) {
        object = resource.scale_of(&object);
    }
    Ok(Reply { warnings: Vec::from_iter(resource.deprecation()), ..Reply::json(200, &object) })
}

/// A read is of the store as it is now, which must be no older than the request asks.
fn check_revision(store: &Store, request: &Request) -> Result<(), Status> {
    let (Some(wanted), current) = (number(request, "resourceVersion")?, store.revision()) else {
        return Ok(());
    };
    if wanted > current {
        let message = format!("Too large resource version: {wanted}, current: {current}");
        let causes = vec![Problem::new("", "Too large resource version")];
        Err(Status { causes, ..Status::new(504, "Timeout", message) })
    } else if wanted < current && request.param("resourceVersionMatch") == Some("Exact") {
        Err(Status::new(410, "Expired", format!("too old resource version: {wanted} ({current})")))
    } else {
        Ok(())
    }
}

fn check_list_options(request: &Request) -> Result<(), Status> {
    let (version, paging) = (request.param("resourceVersion"), request.param("continue").is_some());
    let why = match request.param("resourceVersionMatch") {
        None if request.param("sendInitialEvents").is_some() => {
            let why = "Forbidden: sendInitialEvents is forbidden for list";
            return Err(options::invalid("ListOptions", "sendInitialEvents", why));
        }
        None if paging && version.is_some_and(|version| version != "0") => {
            return Err(Status::bad_request("a resourceVersion is not allowed with continue"));
        }
        None => return Ok(()),
        Some(_) if version.is_none() || paging => {
            "Forbidden: it needs a resourceVersion, and no continue"
        }
        Some("Exact") if version == Some("0") => {
            "Forbidden: Exact is forbidden for resourceVersion 0"
        }
        Some("Exact" | "NotOlderThan") => return Ok(()),
        Some(_) => "Unsupported value: supported values: Exact, NotOlderThan",
    };
    Err(options::invalid("ListOptions", "resourceVersionMatch", why))
}

pub(super) fn list(
    store: &Store,
    view: &View,
    selection: &Selection,
    request: &Request,
) -> Result<Reply, Status> {
    check_list_options(request)?;
    check_revision(store, request)?;
    let from = request.param("continue").map(|token| {
        Cursor::decode(token).ok_or_else(|| Status::bad_request("the continue token is not valid"))
    });
    let limit = number(request, "limit")?
        .filter(|limit| *limit > 0)
        .and_then(|limit| limit.try_into().ok());
    let page = page(store, view, selection, from.transpose()?, limit.unwrap_or(usize::MAX))?;

    let mut metadata = json!({ "resourceVersion": page.revision.to_string() });
    if let Some(cursor) = page.next {
        metadata["continue"] = cursor.encode().into();
    }
    Ok(list_of(&selection.resource, &metadata, &page.items))
}

pub(super) fn list_of(resource: &Resource, metadata: &Value, items: &[Bytes]) -> Reply {
    // The items are JSON already, and stay unparsed.
    let head = format!(
        r#"{{"apiVersion":"{}","kind":"{}","metadata":{metadata},"items":["#,
        resource.kind.api_version(),
        resource.list_kind()
    );
    let body = [head.as_bytes(), &items.join(&b","[..]), b"]}"].concat();
    let warnings = Vec::from_iter(resource.deprecation());
    Reply { code: 200, warnings, content: Content::Whole(body.into()) }
}

impl Cursor {
    fn encode(&self) -> String {
        URL_SAFE_NO_PAD.encode(format!("{} {}", self.revision, self.after))
    }

    fn decode(token: &str) -> Option<Self> {
        let text = String::from_utf8(URL_SAFE_NO_PAD.decode(token).ok()?).ok()?;
        let (revision, after) = text.split_once(' ')?;
        Some(Self { revision: revision.parse().ok()?, after: after.to_owned() })
    }
}
