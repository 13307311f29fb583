//! What guests' HTTPS requests trust.

use std::sync::Arc;

use rustls::{ClientConfig, RootCertStore};
use tokio::sync::OnceCell;
use tokio_rustls::TlsConnector;
use wasmtime_wasi_http::Error;

/// The system's roots are read at the first request: most nodes never need them in memory.
pub(crate) struct Tls {
    extra_roots: Vec<Vec<u8>>,
    connector: OnceCell<TlsConnector>,
}

impl Tls {
    pub(crate) fn new(extra_roots: Vec<Vec<u8>>) -> Self {
        Self { extra_roots, connector: OnceCell::new() }
    }

    pub(super) async fn connector(&self) -> Result<&TlsConnector, Error> {
        self.connector.get_or_try_init(|| self.load()).await
    }

    async fn load(&self) -> Result<TlsConnector, Error> {
        let system = tokio::task::spawn_blocking(rustls_native_certs::load_native_certs).await;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(system.map(|found| found.certs).unwrap_or_default());
        roots.add_parsable_certificates(self.extra_roots.iter().map(|der| der.as_slice().into()));
        if roots.is_empty() {
            let reason = "this node has no root certificates: install the ca-certificates package";
            return Err(Error::InternalError(Some(reason.to_owned())));
        }
        #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but cross-compiles")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|_| Error::ConfigurationError)?
            .with_root_certificates(roots)
            .with_no_client_auth();
        Ok(Arc::new(config).into())
    }
}
