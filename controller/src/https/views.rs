//! Objects as rows of a Table, or as their metadata alone.

use jiff::Timestamp;
use serde_json::{Value, json};
use skerry_objects::{Kind, Status, table};
use skerry_protocol::api::Request;

use super::accept::Accept;

pub(super) enum View {
    Plain,
    Metadata(&'static str),
    Table { version: &'static str, kind: Kind, include: Include },
}

/// How much of its object a row carries.
#[derive(Clone, Copy)]
pub(super) enum Include {
    Nothing,
    Metadata,
    Object,
}

impl View {
    pub(super) fn of(accept: Accept, request: &Request) -> Result<Self, Status> {
        let kind = match crate::api::Route::parse(&request.path) {
            Ok(crate::api::Route::Collection(scope)) => scope.kind,
            Ok(crate::api::Route::Object(key)) => key.kind,
            _ => return Ok(Self::Plain),
        };
        Ok(match accept {
            Accept::Plain | Accept::Discovery => Self::Plain,
            Accept::Metadata(version) => Self::Metadata(version),
            Accept::Table(version) => {
                let include = match request.param("includeObject") {
                    None | Some("Metadata") => Include::Metadata,
                    Some("None") => Include::Nothing,
                    Some("Object") => Include::Object,
                    Some(_) => {
                        let message = "includeObject must be None, Metadata or Object";
                        return Err(Status::bad_request(message));
                    }
                };
                Self::Table { version, kind, include }
            }
        })
    }

    /// Changes the fields of a list other than its items, and names the field that holds those.
    pub(super) fn list(&self, list: &mut Value) -> &'static str {
        match self {
            Self::Plain => "items",
            Self::Metadata(version) => {
                let (kind, metadata) = ("PartialObjectMetadataList", list["metadata"].take());
                *list = json!({ "apiVersion": version, "kind": kind, "metadata": metadata });
                "items"
            }
            Self::Table { version, kind, .. } => {
                *list = json!({
                    "apiVersion": version,
                    "kind": "Table",
                    "metadata": list["metadata"].take(),
                    "columnDefinitions": columns(*kind),
                });
                "rows"
            }
        }
    }

    /// An item of a list.
    pub(super) fn item(&self, object: Value, now: Timestamp) -> Value {
        match self {
            Self::Plain => object,
            Self::Metadata(version) => metadata(version, object),
            Self::Table { version, kind, include } => {
                let cells = table::row(*kind, &object, true, now);
                let object = match include {
                    Include::Nothing => Value::Null,
                    Include::Metadata => metadata(version, object),
                    Include::Object => object,
                };
                json!({ "cells": cells, "object": object })
            }
        }
    }

    /// An object by itself.
    pub(super) fn object(&self, object: Value, now: Timestamp) -> Value {
        match self {
            _ if object["kind"] == "Status" && object["apiVersion"] == "v1" => object,
            Self::Table { .. } => {
                let revision = &object["metadata"]["resourceVersion"];
                let mut table = json!({ "metadata": { "resourceVersion": revision } });
                let rows = self.list(&mut table);
                table[rows] = json!([self.item(object, now)]);
                table
            }
            _ => self.item(object, now),
        }
    }

    /// An event of a watch.
    pub(super) fn event(&self, mut event: Value, now: Timestamp) -> Value {
        let mut object = self.object(event["object"].take(), now);
        if event["type"] == "BOOKMARK" && matches!(self, Self::Table { .. }) {
            object["rows"] = json!([]);
        }
        json!({ "type": event["type"], "object": object })
    }
}

fn metadata(version: &str, mut object: Value) -> Value {
    let metadata = object["metadata"].take();
    json!({ "apiVersion": version, "kind": "PartialObjectMetadata", "metadata": metadata })
}

fn columns(kind: Kind) -> Value {
    let narrow = table::columns(kind, false);
    let column = |heading: &str| {
        json!({
            "name": title(heading),
            "type": "string",
            "format": if heading == "NAME" { "name" } else { "" },
            "description": "",
            "priority": u8::from(!narrow.contains(&heading)),
        })
    };
    table::columns(kind, true).into_iter().map(column).collect()
}

/// Clients look for columns such as `Name` and `Age`, and print them in capitals themselves.
fn title(heading: &str) -> String {
    let words = heading.split(' ').map(|word| match word.split_at_checked(1) {
        Some((first, rest)) if word != "IP" => format!("{first}{}", rest.to_lowercase()),
        _ => word.to_owned(),
    });
    words.collect::<Vec<_>>().join(" ")
}
