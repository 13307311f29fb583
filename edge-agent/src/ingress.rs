//! Serves the site's Ingress routes: HTTP and HTTPS from the host, passed on to Services.
//!
//! The routes and certificates are part of the site, so the cached ones serve without a link.

mod activity;
mod headers;
mod port;
mod proxy;
mod target;
#[cfg(test)]
mod tests;
mod tls;

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use skerry_podnet::Network;
use skerry_protocol::site::{Ingress, Site};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::timeout;

use crate::RunArgs;
use crate::ledger::Verified;
use headers::{Client, Scheme};
pub(crate) use port::{Port, plain, server};
use proxy::Proxy;
use skerry_io::lock;
use tls::Certificates;

/// At each of the two ports. Each takes a descriptor, and up to about 200 KiB while data flows.
/// More wait in the kernel's backlog.
const MAX_CONNECTIONS: usize = 512;
const HANDSHAKE_WITHIN: Duration = Duration::from_secs(10);

type Sites = watch::Receiver<Option<Arc<Verified<Site>>>>;

/// Never ends. It does nothing on an agent without an ingress address.
pub(crate) fn serve(
    args: &RunArgs,
    network: Network,
    sites: Sites,
) -> impl Future<Output = ()> + use<> {
    let (address, http, https) =
        (args.ingress_address, args.ingress_http_port, args.ingress_https_port);
    async move {
        let Some(ip) = address else { return std::future::pending().await };
        let rules = Arc::new(Rules::new(network));
        let open = async |scheme, what, flag, number| {
            let port = Port { what, flag, address: (ip, number).into(), most: MAX_CONNECTIONS };
            port.serve(|stream, peer| rules.clone().attend(stream, peer, scheme, number)).await;
        };
        // The rules come first, so that no request finds a port open without the cached ones.
        tokio::join!(
            biased;
            rules.follow(sites),
            open(Scheme::Http, "Ingress over HTTP", "--ingress-http-port", http),
            open(Scheme::Https, "Ingress over HTTPS", "--ingress-https-port", https),
        );
    }
}

/// What is in force. Each request and each handshake looks afresh.
struct Rules {
    network: Network,
    ingress: Mutex<Ingress>,
    certificates: Arc<Certificates>,
}

impl Rules {
    fn new(network: Network) -> Self {
        Self { network, ingress: Mutex::default(), certificates: Arc::default() }
    }

    async fn follow(&self, mut sites: Sites) {
        sites.mark_changed();
        while sites.changed().await.is_ok() {
            if let Some(site) = &*sites.borrow_and_update() {
                self.set(&site.content.plan.ingress);
            }
        }
    }

    fn set(&self, ingress: &Ingress) {
        let mut current = lock(&self.ingress);
        // A site changes with every endpoint, and parsing keys is slow on a small board.
        if current.certificates != ingress.certificates {
            for problem in self.certificates.set(&ingress.certificates) {
                tracing::warn!("{problem}");
            }
        }
        current.clone_from(ingress);
    }

    async fn attend(
        self: Arc<Self>,
        stream: TcpStream,
        peer: SocketAddr,
        scheme: Scheme,
        port: u16,
    ) {
        let client = Client { peer, scheme, port };
        if scheme == Scheme::Http {
            return Proxy::converse(self, client, stream).await;
        }
        match timeout(HANDSHAKE_WITHIN, self.certificates.accept(stream)).await {
            Ok(Ok(stream)) => Proxy::converse(self, client, stream).await,
            Ok(Err(error)) => tracing::debug!(%peer, %error, "a TLS handshake failed"),
            Err(_) => tracing::debug!(%peer, "a TLS handshake took too long"),
        }
    }
}
