//! What an agent can do. No pod goes to an agent that lacks a capability which the pod needs.
//! They are strings, so that either end can hold one that it does not know.

/// Runs a [`crate::pod::PodSpec`].
pub const PODS: &str = "pods";
/// Mounts directories of the host. Listed only by an agent that was given `--allow-path`.
pub const HOST_PATH: &str = "host-path";
/// Follows a [`crate::rotation`] of keys, and knows [`crate::Down::Notice`].
pub const TRUST: &str = "trust";
/// Listed by a controller whose keys have been rotated. It answers [`crate::Up::AskKeys`].
pub const KEYS: &str = "keys";
/// Listed by a controller for as long as it waits for this node's [`crate::Up::Rekey`].
pub const REKEY: &str = "rekey";
/// Listed by a controller that was restored from a backup, until it is resumed.
pub const HELD: &str = "held";
/// Listed by a controller that answers a [`crate::parcel::Want`] for compiled code.
pub const COMPILE: &str = "compile";
/// Serves [`crate::site::Ingress`] routes. Listed only by an agent that was given `--ingress-address`.
pub const INGRESS: &str = "ingress";
/// Keeps persistent volumes: knows [`crate::pod::Source::Claim`] and the kinds that go with it.
pub const VOLUMES: &str = "volumes";
/// Listed by a controller that answers [`crate::Up::Report`].
pub const ORDERS: &str = "orders";
/// Follows an [`crate::upkeep::Upgrade`].
pub const UPGRADE: &str = "upgrade";
/// Answers for the device itself: [`crate::query::Query::AgentLog`], `Doctor`, and a tunnel to its host.
pub const HOST: &str = "host";
/// Of an agent: follows a [`crate::charter`], takes part in [`crate::lending`], and reads a [`crate::bundle`].
/// Of a controller: answers [`crate::Up::Seek`], and reads [`crate::status::NodeStatus::is_held`].
pub const CHARTER: &str = "charter";
/// Gives pods `skerry:edge`: reads [`crate::pod::PodSpec::edge`].
pub const EDGE: &str = "edge";
/// With a name after it: offers that device.
pub const DEVICE: &str = "device:";
