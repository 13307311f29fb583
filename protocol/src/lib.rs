//! What crosses MQTT in a Skerry cluster. Nothing here does I/O or reads a clock.
//!
//! The layers, from the outside in: [`Topics`], [`Frame`], a sealed [`session`], and the messages
//! [`Up`] and [`Down`]. postcard has no field tags, so a released type never changes: a new need
//! becomes a new variant at the end of its enum, sent only to peers that list the capability.
//! The golden bytes in `golden.rs` hold every type to that.

pub mod api;
pub mod assignment;
pub mod bundle;
pub mod capability;
pub mod charter;
pub mod edge;
pub mod enrol;
pub mod initiator;
pub mod keys;
pub mod lending;
pub mod parcel;
pub mod pod;
pub mod query;
pub mod rotation;
pub mod session;
pub mod site;
pub mod status;
pub mod stream;
pub mod tunnel;
pub mod upkeep;

mod backoff;
mod codec;
mod frame;
mod grant;
mod ids;
mod message;
mod topics;

#[cfg(test)]
mod golden;

pub use backoff::Backoff;
pub use codec::{CodecError, decode, encode};
pub use frame::{Frame, Rejection};
pub use grant::{Grant, GrantError, GrantTarget};
pub use ids::{
    ClusterName, ConnectionId, Digest, Hasher, IdError, Identity, Millicores, NodeName, PodUid,
    TokenId, UserName, Version,
};
pub use message::{Down, Held, Hello, Refusal, Resources, Up};
pub use topics::{Route, Topics};
