//! What a pod holds while it runs: its volumes, its address and its host ports.

use std::net::{SocketAddr, SocketAddrV4};
use std::sync::Arc;

use skerry_podnet::{Denial, Door, PodConfig, PodNet};
use skerry_protocol::status::Cause;

use super::{Context, event};
use crate::events::Severity::Warning;
use crate::ledger::Pod;
use crate::task::blocking;
use crate::volumes::Volumes;

pub(super) struct Ground {
    pub(super) volumes: Arc<Volumes>,
    pub(super) net: PodNet,
    _doors: Vec<Door>,
}

impl Ground {
    /// The error is the event to record.
    pub(super) async fn prepare(context: &Arc<Context>, pod: &Arc<Pod>) -> Result<Self, Cause> {
        let volumes = volumes(context, pod).await?;
        let failed =
            |error: &dyn std::fmt::Display| Cause::new("FailedCreatePodSandBox", error.to_string());
        let ip = pod.record.ip;
        let mut doors = Vec::new();
        for port in pod.spec.containers.iter().flat_map(|container| &container.ports) {
            let Some(host) = port.host else { continue };
            let (listen, target) =
                (SocketAddr::new(context.listen, host), SocketAddrV4::new(ip, port.container));
            let door = context.network.open_door(port.transport, listen, target);
            doors.push(door.map_err(|error| failed(&error))?);
        }
        let (board, subject, span) = (context.board.clone(), pod.clone(), tracing::Span::current());
        let on_denial = move |denial: &Denial| {
            span.in_scope(|| event(&board, &subject, Warning, advice(denial)));
        };
        let config = PodConfig {
            uid: pod.record.uid,
            egress: pod.spec.egress.clone(),
            on_denial: Some(Arc::new(on_denial)),
            ..PodConfig::new(ip, &pod.record.namespace)
        };
        let net = context.network.attach(config).map_err(|error| failed(&error))?;
        Ok(Self { volumes, net, _doors: doors })
    }
}

impl Drop for Ground {
    fn drop(&mut self) {
        self.net.detach();
    }
}

/// Makes the pod's volumes, or brings them up to date.
pub(super) async fn volumes(context: &Arc<Context>, pod: &Arc<Pod>) -> Result<Arc<Volumes>, Cause> {
    if pod.spec.volumes.is_empty() {
        return Ok(Arc::default());
    }
    let (context, pod) = (context.clone(), pod.clone());
    let volumes = blocking(move || Volumes::prepare(&context.places, &pod, &context.facts)).await;
    volumes.map(Arc::new).map_err(|error| Cause::new("FailedMount", error.to_string()))
}

fn advice(denial: &Denial) -> Cause {
    let (what, grant) = match denial {
        Denial::Address(address) => (format!("reach {address}"), address.to_string()),
        Denial::Name(name) => (format!("look up {name}"), format!("{name}:PORT")),
    };
    let message = format!(
        "The pod may not {what}, which is outside the cluster. \
         To allow it, annotate the pod or its template with skerry.dev/egress: \"{grant}\""
    );
    Cause::new("EgressDenied", message)
}
