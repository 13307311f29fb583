//! The I/O that the agent, the controller and the command line share.

pub mod files;
pub mod websocket;

mod api_client;
mod client;
mod connection;
mod detour;
mod duplex;
mod error;
mod proxy;
mod receipts;
mod streams;
mod tls;
mod traffic;
mod url;
mod verifier;

pub use api_client::{Answer, ApiClient, CallError};
pub use client::{Client, Credentials, Sender};
pub use connection::{Connection, Dial, Incoming, Login, MAX_PACKET_BYTES, Publisher};
pub use detour::Detour;
pub use duplex::{Duplex, read_record, write_record};
pub use error::LinkError;
pub use proxy::{HttpProxy, ProxyError, ProxyUrlError};
pub use receipts::Receipt;
pub use skerry_protocol::initiator::Event;
pub use streams::{Piece, Streams};
pub use tls::{
    ClientCertificate, EMBEDDED_BROKER_NAME, anchor_hint, anchor_of, anchors_from_pem,
    certificates_from_pem, crypto_provider, lean_crypto_provider, repin, system_roots,
};
pub use traffic::Traffic;
pub use url::{BrokerUrl, UrlError};
pub use verifier::Verifier;

/// Every critical section in Skerry leaves its data whole, so a poisoned lock is still good.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
