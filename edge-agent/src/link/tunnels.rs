//! Answers the controller when it asks for a tunnel.

use std::sync::Arc;

use skerry_io::Duplex;
use skerry_protocol::tunnel::Target;
use tracing::Instrument;

use crate::host::Host;
use crate::pod::{Context, visits};

pub(crate) struct Tunnels {
    pub(crate) context: Arc<Context>,
    pub(crate) host: Arc<Host>,
}

impl Tunnels {
    /// The work ends with the tunnel, and so with its session at the latest.
    pub(super) fn answer(&self, target: Target, mut tunnel: Duplex) {
        let (context, host) = (self.context.clone(), self.host.clone());
        let work = async move {
            let outcome = match target {
                Target::Pod(dial) => {
                    return context.peers.relay.answer(&context.network, dial, tunnel).await;
                }
                Target::Host { port } => {
                    return host
                        .tunnel(port, &mut tunnel)
                        .await
                        .unwrap_or_else(|why| tunnel.abort(why));
                }
                Target::Port { pod, port } => visits::port(&context, pod, port, &mut tunnel).await,
                Target::Exec { pod, container, command } => {
                    visits::exec(&context, pod, &container, command, &mut tunnel).await
                }
            };
            if let Err(error) = outcome {
                tunnel.abort(error);
            }
        };
        tokio::spawn(work.in_current_span());
    }
}
