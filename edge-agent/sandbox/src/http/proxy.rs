//! Guests' requests by way of the node's proxy.

use std::net::SocketAddr;

use http::header::{HOST, PROXY_AUTHORIZATION};
use http::{HeaderValue, Method, Request, Uri};
use skerry_io::{HttpProxy, ProxyError};
use skerry_podnet::{NetError, PodNet, TcpStream};
use tokio::sync::Mutex;
use wasmtime_wasi_http::Error;

/// For requests to granted names and public addresses.
#[derive(Debug)]
pub struct Proxy {
    server: HttpProxy,
    /// Domains and addresses that are reached without it.
    except: Vec<String>,
    /// Each look-up blocks a thread, so they go one at a time.
    lookups: Mutex<()>,
}

impl Proxy {
    pub fn new(server: HttpProxy, except: &[String]) -> Self {
        let except = except.iter().map(|it| it.trim_start_matches(['*', '.']).to_lowercase());
        Self { server, except: except.collect(), lookups: Mutex::new(()) }
    }

    pub(super) fn serves(&self, net: &PodNet, host: &str, port: u16) -> bool {
        let name = format!(".{}", host.trim_matches(['[', ']', '.']).to_lowercase());
        let is_excepted =
            |domain: &String| domain.is_empty() || name.ends_with(&format!(".{domain}"));
        !self.except.iter().any(is_excepted) && net.may_ask_proxy_for(host, port)
    }

    pub(super) async fn dial(&self, net: &PodNet) -> Result<TcpStream, NetError> {
        let found: Vec<SocketAddr> = {
            let _turn = self.lookups.lock().await;
            let found = tokio::net::lookup_host(self.server.address()).await;
            found.map_err(|_| NetError::LookupFailed)?.collect()
        };
        let mut outcome = Err(NetError::NameNotFound);
        for address in found {
            if outcome.is_err() {
                outcome = net.connect_to_proxy(address).await;
            }
        }
        outcome
    }

    pub(super) async fn tunnel(
        &self,
        stream: &mut TcpStream,
        host: &str,
        port: u16,
    ) -> Result<(), Error> {
        self.server.tunnel(stream, host, port).await.map_err(|error| match error {
            ProxyError::Io(_) => Error::ConnectionTerminated,
            refusal => Error::InternalError(Some(format!("the node's proxy {refusal}"))),
        })
    }

    /// For a request without TLS, which the proxy reads and repeats.
    pub(super) fn address<B>(
        &self,
        request: &mut Request<B>,
        host: &str,
        port: u16,
    ) -> Result<(), Error> {
        // One would have the password echoed, and the other open a tunnel.
        if [Method::TRACE, Method::CONNECT].contains(request.method()) {
            return Err(Error::HttpRequestDenied);
        }
        let path = request.uri().path_and_query().map_or("/", |it| it.as_str());
        // Only the host and port that the grant was checked for.
        let to = if port == 80 { host.to_owned() } else { format!("{host}:{port}") };
        let uri = Uri::builder().scheme("http").authority(to.as_str()).path_and_query(path).build();
        *request.uri_mut() = uri.map_err(|_| Error::HttpRequestUriInvalid)?;
        for (name, text) in [(HOST, Some(&*to)), (PROXY_AUTHORIZATION, self.server.authorization())]
        {
            if let Some(value) = text.and_then(|text| HeaderValue::from_str(text).ok()) {
                request.headers_mut().insert(name, value);
            }
        }
        Ok(())
    }
}
