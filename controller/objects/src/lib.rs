//! Kubernetes objects as Skerry reads, checks, merges and prints them. Nothing here does I/O.
//!
//! An object is a [`serde_json::Value`]. [`manifest::parse`] reads it from a file,
//! [`patch`] merges it with what is stored, [`admit`] decides whether it may be stored and in
//! what form, and [`table`] and [`manifest::to_yaml`] print it.

mod admit;
pub mod annotations;
mod catalog;
pub mod cel;
pub mod cron;
mod custom;
mod decode;
pub mod disconnection;
pub mod edge;
pub mod finalizers;
pub mod image;
pub mod json;
pub mod jsonpath;
mod kind;
pub mod managed;
pub mod manifest;
pub mod names;
pub mod patch;
mod problem;
pub mod quantity;
pub mod references;
mod resource;
mod schema;
pub mod selector;
mod status;
mod support;
pub mod table;
#[cfg(test)]
mod testing;
mod text;
pub mod variables;
pub mod waves;
pub mod window;

pub use admit::{Admitted, NODE_PORTS, admit};
pub use catalog::Catalog;
pub use custom::CustomKind;
pub use decode::{Decoded, decode};
pub use kind::Kind;
pub use problem::Problem;
pub use resource::{Resource, Schema};
pub use status::{Status, Subject};
pub use text::{near_miss, printable, printable_json, printable_lines};

/// The label by which a Deployment tells the pods of its templates apart.
pub const TEMPLATE_HASH: &str = "pod-template-hash";

/// The label by which a DaemonSet or a StatefulSet does.
pub const REVISION_HASH: &str = "controller-revision-hash";

/// On a pod: the zone that it runs in and serves, or nothing for the nodes without one. A
/// [per-site](annotations::PER_SITE) Deployment sets it.
pub const SITE: &str = "skerry.dev/site";

/// The label of a node that names its site.
pub const ZONE: &str = "topology.kubernetes.io/zone";

/// The class of the Ingresses that agents serve. One that names no class is served too.
pub const INGRESS_CLASS: &str = "skerry";
