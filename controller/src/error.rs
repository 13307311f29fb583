//! Why a controller cannot start.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

use skerry_io::{LinkError, UrlError};

use crate::authority::AuthorityError;
use crate::store::StoreError;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot use {}", path.display())]
    File { path: PathBuf, source: io::Error },
    #[error("cannot use the cluster's keys in {}", path.display())]
    Keys { path: PathBuf, source: AuthorityError },
    #[error("cannot open the store {}", path.display())]
    Store { path: PathBuf, source: StoreError },
    #[error("cannot use the image key {}: {why}", path.display())]
    ImageKey { path: PathBuf, why: String },
    #[error("a restore into this directory was cut short; run `skerry restore FILE` on it again")]
    UnfinishedRestore,
    #[error(
        "the data directory holds a store of its own; to move it to PostgreSQL, restore a backup with --store \
         and an empty directory"
    )]
    OwnStore,
    #[error(
        "the data directory is that of a cluster on PostgreSQL; name its database with --store"
    )]
    SharedStore,
    #[error(
        "the database holds {0}, and not that of the data directory; check --store, or restore a backup"
    )]
    OtherStore(&'static str),
    #[error("cannot listen on {address}")]
    Listen { address: SocketAddr, source: io::Error },
    #[error("cannot listen for HTTPS on {address}; choose another address with --api-listen")]
    ApiListen { address: SocketAddr, source: io::Error },
    #[error("--advertise takes HOST or HOST:PORT")]
    Advertise(#[source] UrlError),
    #[error("--api-advertise takes HOST or HOST:PORT")]
    ApiAdvertise(#[source] UrlError),
    #[error("cannot set up TLS")]
    Tls(#[from] rustls::Error),
    #[error("cannot use the broker at {url}")]
    Broker { url: String, source: LinkError },
    #[error("a part of the controller stopped unexpectedly")]
    Stopped,
}

impl StartError {
    /// The store has failed, and may yet work.
    pub fn may_pass(&self) -> bool {
        matches!(self, Self::Store { source, .. } if source.may_pass())
    }
}
