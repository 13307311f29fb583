//! Why an agent cannot start. Once it has joined and started, nothing ends it but its owner.

use std::io;
use std::path::PathBuf;

use skerry_io::{LinkError, UrlError};
use skerry_protocol::enrol::TokenError;
use skerry_protocol::keys::KeyError;
use skerry_protocol::{NodeName, Refusal, Rejection};

/// Each prints as one sentence that includes its cause.
#[derive(Debug, thiserror::Error)]
pub enum AgentError {
    #[error("--device: {0}")]
    Devices(String),
    #[error(
        "cannot use the data directory {0:?}: {1}; give --data-dir one that this user can write"
    )]
    DataDir(PathBuf, io::Error),
    #[error("another agent is running on {0:?}; stop it, or give this one its own --data-dir")]
    Locked(PathBuf),
    #[error("this device has not joined a cluster; pass --join a token from `skerry token create`")]
    NotJoined,
    #[error(
        "cannot read the join token in {0:?}: {1}; save the line from `skerry token create` there again"
    )]
    TokenFile(PathBuf, String),
    #[error("this device has joined another cluster; to move it, run `skerry-agent reset` first")]
    OtherCluster,
    #[error(
        "cannot reach the broker at {0}: {1}; check the network and that the controller runs, or give another address with --broker"
    )]
    Unreachable(String, LinkError),
    #[error(
        "the broker at {0} answers, but the controller does not; check that it runs, and uses this broker"
    )]
    NoController(String),
    #[error(
        "cannot read the identity in {0:?} or its copy: {1}; restore one, or delete both and the Node, and join again"
    )]
    Identity(PathBuf, String),
    #[error("the host name {0:?} does not make a node name; choose one with --name")]
    HostName(String),
    #[error("cannot use --allow-path {0:?}: {1}")]
    AllowPath(PathBuf, io::Error),
    #[error(transparent)]
    Token(#[from] TokenError),
    #[error(transparent)]
    Url(#[from] UrlError),
    #[error(transparent)]
    Detour(#[from] crate::DetourError),
    #[error(transparent)]
    Key(#[from] KeyError),
    #[error("cannot join as {0}: {1}")]
    Refused(NodeName, Refusal),
    #[error("cannot join: {0}; make a new token with `skerry token create`")]
    Rejected(Rejection),
    #[error("cannot join through {0}: {1}; make a new token with `skerry token create`")]
    Broker(String, LinkError),
    #[error("cannot open the cache {0:?}: {1}; check that the disk works and has room")]
    Cache(PathBuf, Box<redb::Error>),
    #[error("cannot start writing pods' logs: {0}")]
    PodLogs(io::Error),
    #[error(transparent)]
    Sandbox(#[from] skerry_sandbox::SetupError),
}

impl AgentError {
    /// Whether another start would end the same way, until someone gives the device a good token or setting.
    pub fn is_lasting(&self) -> bool {
        matches!(self, Self::NotJoined | Self::Token(_) | Self::TokenFile(..) | Self::Devices(_))
    }
}
