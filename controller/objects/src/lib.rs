//! Kubernetes objects as Skerry reads, checks, merges and prints them. Nothing here does I/O.
//!
//! An object is a [`serde_json::Value`]. [`manifest::parse`] reads it from a file,
//! [`patch`] merges it with what is stored, [`admit`] decides whether it may be stored and in
//! what form, and [`table`] and [`manifest::to_yaml`] print it.

mod admit;
mod catalog;
pub mod cel;
pub mod cron;
mod custom;
mod decode;
pub mod disconnection;
pub mod image;
pub mod jsonpath;
mod kind;
pub mod managed;
pub mod manifest;
mod names;
pub mod patch;
mod problem;
pub mod quantity;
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

pub use admit::{Admitted, NODE_PORTS, SERVICE_NETWORK, admit};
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

/// The class of the Ingresses that agents serve. One that names no class is served too.
pub const INGRESS_CLASS: &str = "skerry";

/// The annotations that Skerry gives a meaning.
pub mod annotations {
    /// On a pod: what it may reach outside the cluster.
    pub const EGRESS: &str = "skerry.dev/egress";
    /// On a pod: how long it may run without hearing from the controller.
    pub const STOP_AFTER_DISCONNECT: &str = "skerry.dev/stop-after-disconnect";
    /// On a Service, with the value `site`: a client reaches only the pods at its own site.
    pub const SCOPE: &str = "skerry.dev/scope";
    /// On a Deployment, with the value `true`: it runs its replicas in each site.
    pub const PER_SITE: &str = "skerry.dev/per-site";
    /// Set by the controller: the pod is tied to the zone in its label [`crate::SITE`].
    pub const IN_SITE: &str = "skerry.dev/in-site";
    /// On a Node: the board that joins as it.
    pub const SERIAL_NUMBER: &str = "skerry.dev/serial-number";
    /// Set by the controller: what the pod's [variables](crate::variables) are on its node.
    pub const NODE_VALUES: &str = "skerry.dev/node-values";
    /// Set by the controller: the pod's images are made ready, and it does not start yet.
    pub const GATED: &str = "skerry.dev/gated";
    /// Set by the controller: the digests that a template's image names resolved to.
    pub const IMAGE_DIGESTS: &str = "skerry.dev/image-digests";
    /// Set by the controller: the pod that this one takes over from.
    pub const REPLACES: &str = "skerry.dev/replaces";
    /// Set by the controller: the pod was made in place of one that cannot be reached, and goes if that returns.
    pub const STAND_IN: &str = "skerry.dev/stand-in";
    /// The manifest as it was last applied, shared with kubectl.
    pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
}

/// The finalizers that the controller itself removes.
pub mod finalizers {
    /// The object stays until the dependents that block it are gone.
    pub const FOREGROUND: &str = "foregroundDeletion";
    /// The object's dependents outlive it.
    pub const ORPHAN: &str = "orphan";
    /// A CustomResourceDefinition stays until its objects are gone.
    pub const CUSTOM_OBJECTS: &str = "customresourcecleanup.apiextensions.k8s.io";
}
