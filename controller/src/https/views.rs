//! Objects as rows of a Table, or as their metadata alone.

use jiff::Timestamp;
use serde_json::{Value, json};
use skerry_objects::table::Heading;
use skerry_objects::{Catalog, Resource, Status};
use skerry_protocol::api::Request;

use super::Client;
use super::accept::Accept;
use crate::json::Json;

/// What a client asked for. Only the answer tells which kind it is about.
pub(super) enum Wish {
    Plain,
    Metadata(&'static str),
    Table(&'static str, Include, Catalog),
}

/// How the objects of one kind are shown.
pub(super) enum View {
    Plain,
    Metadata(&'static str),
    Table(&'static str, Include, Resource),
}

/// How much of its object a row carries.
#[derive(Clone, Copy)]
pub(super) enum Include {
    Nothing,
    Metadata,
    Object,
}

impl Wish {
    pub(super) async fn of(
        accept: Accept,
        request: &Request,
        client: &Client,
    ) -> Result<Self, Status> {
        let include = || match request.param("includeObject") {
            None | Some("Metadata") => Ok(Include::Metadata),
            Some("None") => Ok(Include::Nothing),
            Some("Object") => Ok(Include::Object),
            Some(_) => Err(Status::bad_request("includeObject must be None, Metadata or Object")),
        };
        Ok(match accept {
            Accept::Plain | Accept::Discovery => Self::Plain,
            Accept::Metadata(version) => Self::Metadata(version),
            Accept::Table(version) => Self::Table(version, include()?, client.catalog().await?),
        })
    }

    /// For a kind or its list. A kind that has no columns, such as Scale, is shown as it is.
    pub(super) fn view(&self, api_version: &str, kind: &str) -> View {
        match self {
            _ if (api_version, kind) == ("v1", "Status") => View::Plain,
            Self::Plain => View::Plain,
            Self::Metadata(version) => View::Metadata(version),
            Self::Table(version, include, catalog) => catalog
                .resources()
                .filter(|it| it.kind.api_version() == api_version)
                .find(|it| it.kind.name() == kind || it.list_kind() == kind)
                .map_or(View::Plain, |resource| View::Table(version, *include, resource)),
        }
    }

    /// An object by itself.
    pub(super) fn object(&self, object: Value, now: Timestamp) -> Value {
        let view = self.view(object["apiVersion"].text(), object["kind"].text());
        let View::Table(..) = view else { return view.item(object, now) };
        let revision = &object["metadata"]["resourceVersion"];
        let mut table = json!({ "metadata": { "resourceVersion": revision } });
        let rows = view.list(&mut table);
        table[rows] = json!([view.item(object, now)]);
        table
    }

    /// An event of a watch.
    pub(super) fn event(&self, mut event: Value, now: Timestamp) -> Value {
        let mut object = self.object(event["object"].take(), now);
        if event["type"] == "BOOKMARK" && object["kind"] == "Table" {
            object["rows"] = json!([]);
        }
        json!({ "type": event["type"], "object": object })
    }
}

impl View {
    /// Changes the fields of a list other than its items, and names the field that holds those.
    pub(super) fn list(&self, list: &mut Value) -> &'static str {
        match self {
            Self::Plain => "items",
            Self::Metadata(version) => {
                let (kind, metadata) = ("PartialObjectMetadataList", list["metadata"].take());
                *list = json!({ "apiVersion": version, "kind": kind, "metadata": metadata });
                "items"
            }
            Self::Table(version, _, resource) => {
                *list = json!({
                    "apiVersion": version,
                    "kind": "Table",
                    "metadata": list["metadata"].take(),
                    "columnDefinitions": resource.columns().iter().map(column).collect::<Value>(),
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
            Self::Table(version, include, resource) => {
                let cells = resource.cells(&object, now);
                let object = match include {
                    Include::Nothing => Value::Null,
                    Include::Metadata => metadata(version, object),
                    Include::Object => object,
                };
                json!({ "cells": cells, "object": object })
            }
        }
    }
}

fn metadata(version: &str, mut object: Value) -> Value {
    let metadata = object["metadata"].take();
    json!({ "apiVersion": version, "kind": "PartialObjectMetadata", "metadata": metadata })
}

fn column(heading: &Heading) -> Value {
    let name = title(&heading.name);
    json!({
        "format": if name == "Name" { "name" } else { "" },
        "name": name,
        "type": heading.kind,
        "description": "",
        "priority": u8::from(heading.wide),
    })
}

/// Clients look for columns such as `Name` and `Age`, and print them in capitals themselves.
fn title(heading: &str) -> String {
    let words = heading.split(' ').map(|word| match word.split_at_checked(1) {
        Some((first, rest)) if word != "IP" => {
            format!("{first}{}", rest.to_lowercase())
        }
        _ => word.to_owned(),
    });
    words.collect::<Vec<_>>().join(" ")
}
