//! One line of the audit log. It takes names from a request, and never a value or a message.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use skerry_objects::{Kind, printable};
use skerry_protocol::api::{Method, Request};

use super::Origin;
use crate::access::{Action, Question, Target};
use crate::api::Route;
use crate::api::connect::{Subresource, Way};
use crate::json::Json;

const FORMAT: u32 = 1;
/// The longest valid name, so that a line stays small whatever a request holds.
const MAX_FIELD_BYTES: usize = 253;
/// Of the objects of an `apply` that changed nothing, being refused or a dry run.
const MAX_UNAPPLIED: usize = 20;

/// A request, and its answer.
pub(super) struct Call {
    pub origin: Origin,
    pub user: String,
    pub request: Request,
    pub code: u16,
    pub answer: Bytes,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Entry {
    pub version: u32,
    /// Of one width, so that it sorts as text.
    pub time: String,
    pub user: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub as_user: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub as_groups: String,
    pub door: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub address: String,
    pub verb: String,
    pub resource: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub detail: String,
    #[serde(skip_serializing_if = "is_default")]
    pub dry_run: bool,
    pub code: u16,
    /// Lines that are missing before this one.
    #[serde(skip_serializing_if = "is_default")]
    pub omitted: u64,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Whatever is not a plain read, so a route that is added later is recorded from the start.
pub(crate) fn concerns(request: &Request) -> bool {
    match (Question::of(request), Action::of(request)) {
        // The others are posted, but only ask.
        (Some(question), _) => matches!(question, Question::NewToken(_)),
        (None, Ok(action)) => !matches!(action.verb, "get" | "list" | "watch"),
        (None, Err(_)) => request.method != Method::Get,
    }
}

fn field(text: &str) -> String {
    printable(&text[..text.floor_char_boundary(MAX_FIELD_BYTES)]).into_owned()
}

fn parsed(json: &[u8]) -> Value {
    serde_json::from_slice(json).unwrap_or_default()
}

impl Entry {
    /// Without their time.
    pub(super) fn of(call: &Call) -> Vec<Self> {
        let Call { origin, user, request, code, answer } = call;
        let (door, address) = match origin {
            Origin::Mqtt => ("mqtt", String::new()),
            Origin::Https(address) => ("https", address.to_string()),
        };
        let header = |name| field(&Vec::from_iter(request.header(name)).join(","));
        let mut entry = Self {
            version: FORMAT,
            user: field(user),
            as_user: header("impersonate-user"),
            as_groups: header("impersonate-group"),
            door: door.to_owned(),
            address,
            verb: format!("{:?}", request.method).to_lowercase(),
            resource: field(&request.path),
            detail: field(detail(request).unwrap_or_default()),
            dry_run: is_dry_run(request),
            code: *code,
            ..Self::default()
        };
        let route = Route::parse(&request.path);
        if request.method == Method::Post && route == Ok(Route::Apply) {
            return Self { verb: "apply".into(), ..entry }.for_each_object(call);
        }
        if let Ok(Action { verb, target: Target::Resource(it) }) = Action::of(request) {
            let resource = [it.plural, it.group].join(".");
            let resource = [resource.trim_end_matches('.'), it.subresource].join("/");
            (entry.verb, entry.resource) = (verb.to_owned(), field(resource.trim_end_matches('/')));
            (entry.namespace, entry.name) = (field(it.namespace), field(it.name));
        }
        if entry.verb == "create" && entry.name.is_empty() {
            // Only the answer has a name that was generated.
            let object = parsed(if *code < 400 { answer } else { &request.body });
            entry.name = field(object["metadata"]["name"].text());
        }
        vec![entry]
    }

    /// Objects that an `apply` left as they were get no line, or a loop that applies a repository
    /// every minute would soon be all that the log holds.
    fn for_each_object(self, call: &Call) -> Vec<Self> {
        let (sent, answer) = (parsed(&call.request.body), parsed(&call.answer));
        let default = call.request.param("namespace").unwrap_or("default");
        let mut objects: Vec<_> = sent["items"].items().iter().enumerate().collect();
        objects.retain(|(at, _)| answer["results"][at]["action"] != "unchanged");
        // Those that it was refused for come first.
        let errors = answer["errors"].items().iter().take(MAX_UNAPPLIED);
        let faulty: Vec<_> = errors.map(|error| error["document"].count() as usize).collect();
        objects.sort_by_key(|(at, _)| !faulty.contains(at));
        let most = if self.dry_run || self.code >= 400 { MAX_UNAPPLIED } else { usize::MAX };
        let entries = objects.iter().take(most).map(|(at, object)| {
            let (result, kind) = (&answer["results"][at], Kind::of(object).ok());
            let named = object["metadata"]["namespace"].as_str().filter(|it| !it.is_empty());
            let namespace = match kind {
                _ if !result.is_null() => result["namespace"].text(),
                Some(kind) if kind.namespaced() => named.unwrap_or(default),
                _ => named.unwrap_or_default(),
            };
            let group = object["apiVersion"].text().split_once('/').unwrap_or_default().0;
            let custom = || format!("{}.{group}", object["kind"].text().to_lowercase());
            Self {
                resource: field(&kind.map_or_else(custom, |kind| kind.in_group(kind.plural()))),
                namespace: field(namespace),
                name: field(object["metadata"]["name"].text()),
                detail: field(result["action"].text()),
                ..self.clone()
            }
        });
        let mut entries: Vec<_> = entries.collect();
        let rest = match objects.len() - entries.len() {
            0 if !entries.is_empty() => None,
            0 if self.code < 400 => Some("unchanged".to_owned()),
            0 => Some(String::new()),
            more => Some(format!("{more} more")),
        };
        entries.extend(rest.map(|detail| Self { resource: String::new(), detail, ..self }));
        entries
    }

    pub(super) fn line(&self) -> Vec<u8> {
        let mut line = serde_json::to_vec(self).unwrap_or_default();
        line.push(b'\n');
        line
    }
}

/// A command's arguments are left out, since people put passwords there.
fn detail(request: &Request) -> Option<&str> {
    match Subresource::parse(&request.path).map(|it| it.way) {
        Some(Way::Exec) => request.param("command")?.split_whitespace().next(),
        Some(Way::PortForward) => request.param("port"),
        _ if request.path.trim_end_matches('/').ends_with("/tunnel") => request.param("port"),
        _ if request.method == Method::Delete => request.param("labelSelector"),
        _ => None,
    }
}

/// Only on the routes that honour it, or a real write could pass for a trial.
fn is_dry_run(request: &Request) -> bool {
    let asked = request.param("dryRun") == Some("All");
    if let Some(subresource) = Subresource::parse(&request.path) {
        return asked && subresource.way == Way::PortForward;
    }
    match Route::parse(&request.path) {
        Ok(Route::Collection(_) | Route::Object(_) | Route::Part(..) | Route::Custom) => {
            asked
                || (request.method == Method::Delete && parsed(&request.body)["dryRun"][0] == "All")
        }
        route => asked && route == Ok(Route::Apply),
    }
}
