//! Lists, and the selectors that they share with watches.

use std::ops::ControlFlow;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use bytes::Bytes;
use serde_json::json;
use skerry_objects::Status;
use skerry_objects::selector::{FieldSelector, LabelSelector, labels_of};
use skerry_protocol::api::Request;

use super::route::Scope;
use super::{Content, Reply};
use crate::store::{Key, Store};

/// A page ends once it is this large, so that one list never holds a whole fleet in memory.
const PAGE_BYTES: usize = 1 << 20;

#[derive(Debug, Clone)]
pub(crate) struct Selection {
    pub scope: Scope,
    labels: LabelSelector,
    fields: FieldSelector,
}

impl Selection {
    pub(crate) fn of(scope: Scope, request: &Request) -> Result<Self, Status> {
        let bad =
            |error: skerry_objects::selector::SelectorError| Status::bad_request(error.to_string());
        let labels = LabelSelector::parse(request.param("labelSelector").unwrap_or_default())
            .map_err(bad)?;
        let fields =
            FieldSelector::parse(scope.kind, request.param("fieldSelector").unwrap_or_default())
                .map_err(bad)?;
        Ok(Self { scope, labels, fields })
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
    selection: &Selection,
    from: Option<Cursor>,
    limit: usize,
) -> Result<Page, Status> {
    let prefix = Key::prefix(selection.scope.kind, selection.scope.namespace.as_deref());
    let revision = from.as_ref().map_or(store.revision(), |cursor| cursor.revision);
    let mut page = Page { items: Vec::new(), revision, next: None };
    let (mut bytes, mut last) = (0, String::new());
    let after = from.map(|cursor| format!("{prefix}{}", cursor.after));
    store.scan(&prefix, after.as_deref(), |row, object| {
        if !selection.matches(object) {
            return ControlFlow::Continue(());
        }
        if page.items.len() >= limit || bytes >= PAGE_BYTES {
            page.next = Some(Cursor { revision, after: std::mem::take(&mut last) });
            return ControlFlow::Break(());
        }
        bytes += object.len();
        row[prefix.len()..].clone_into(&mut last);
        page.items.push(Bytes::copy_from_slice(object));
        ControlFlow::Continue(())
    })?;
    Ok(page)
}

pub(crate) fn list(store: &Store, scope: Scope, request: &Request) -> Result<Reply, Status> {
    let kind = scope.kind;
    let from = request.param("continue").map(|token| {
        Cursor::decode(token).ok_or_else(|| Status::bad_request("the continue token is not valid"))
    });
    let limit = super::number(request, "limit")?
        .filter(|limit| *limit > 0)
        .and_then(|limit| limit.try_into().ok());
    let page = page(
        store,
        &Selection::of(scope, request)?,
        from.transpose()?,
        limit.unwrap_or(usize::MAX),
    )?;

    let mut metadata = json!({ "resourceVersion": page.revision.to_string() });
    if let Some(cursor) = page.next {
        metadata["continue"] = cursor.encode().into();
    }
    // The items are JSON already, and stay unparsed.
    let head = format!(
        r#"{{"apiVersion":"{}","kind":"{kind}List","metadata":{metadata},"items":["#,
        kind.api_version()
    );
    let body = [head.as_bytes(), &page.items.join(&b","[..]), b"]}"].concat();
    Ok(Reply { code: 200, warnings: Vec::new(), content: Content::Whole(body.into()) })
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
