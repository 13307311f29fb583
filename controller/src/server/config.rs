//! What a controller is told at its start.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use skerry_io::BrokerUrl;

use crate::data_dir::Place;
use crate::https::Limits;
use crate::images::Compiler;
use crate::store::SharedStore;

/// The usual [`Config::replace_after`].
pub const REPLACE_AFTER: Duration = Duration::from_secs(30);
/// Over 100,000 writes.
const AUDIT_BYTES: u64 = 32 << 20;

#[derive(Clone)]
pub struct Config {
    pub data_dir: PathBuf,
    /// Without it, the store is a file in `data_dir`.
    pub store: Option<SharedStore>,
    /// Not used with an outside broker.
    pub mqtt_listen: SocketAddr,
    /// `HOST[:PORT]`, as devices and users reach the embedded broker.
    pub advertise: Option<String>,
    /// Of the HTTPS door.
    pub api_listen: SocketAddr,
    /// `HOST[:PORT]`, as users reach that door. Without it, the host is that of `advertise`.
    pub api_advertise: Option<String>,
    /// If that door is on loopback, it takes plain HTTP too, so that a browser needs no certificate.
    pub plain_on_loopback: bool,
    pub outside_broker: Option<OutsideBroker>,
    /// Registries that are pulled from without TLS. One on loopback always is.
    pub insecure_registries: Vec<String>,
    /// How long after its node is NotReady a pod without a toleration stops counting as a replica.
    pub replace_after: Duration,
    /// Whether pods' traffic between sites may pass through the controller.
    pub relay: bool,
    /// Lets the controller compile images for nodes that ask.
    pub compiler: Option<Compiler>,
    /// Where the key that encrypts Secrets is kept, if not in `data_dir`.
    pub secrets_key: Option<PathBuf>,
    /// Files of public keys. If there are any, one of them must have signed each image.
    pub image_keys: Vec<PathBuf>,
    /// The most that the audit log takes on disk.
    pub audit_bytes: u64,
    /// The most that the embedded broker keeps for one consumer that is away.
    pub mailbox_bytes: u64,
    pub limits: Limits,
}

impl Config {
    /// With the embedded broker, and no compiler.
    pub fn new(data_dir: PathBuf, mqtt_listen: SocketAddr, api_listen: SocketAddr) -> Self {
        Self {
            data_dir,
            store: None,
            mqtt_listen,
            advertise: None,
            api_listen,
            api_advertise: None,
            plain_on_loopback: false,
            outside_broker: None,
            insecure_registries: Vec::new(),
            replace_after: REPLACE_AFTER,
            relay: true,
            compiler: None,
            secrets_key: None,
            image_keys: Vec::new(),
            audit_bytes: AUDIT_BYTES,
            mailbox_bytes: 64 << 20,
            limits: Limits::default(),
        }
    }

    pub fn place(&self) -> Place<'_> {
        Place {
            dir: &self.data_dir,
            secrets_key: self.secrets_key.as_deref(),
            store: self.store.as_ref(),
        }
    }
}

#[derive(Debug, Clone)]
pub struct OutsideBroker {
    pub url: BrokerUrl,
    /// Without it, the system's roots are trusted.
    pub ca_file: Option<PathBuf>,
    /// Applies plain manifests, which means trusting the broker's topic rules.
    pub plain_apply: bool,
}
