//! `proxy`: which pod and port a path means. The HTTPS door then speaks HTTP over the connection.

use serde_json::Value;
use skerry_io::Duplex;
use skerry_objects::{Kind, Status};
use skerry_protocol::api::Request;
use skerry_protocol::tunnel::Target;

use super::{Subresource, Way, open, port, running, unavailable};
use crate::access::Caller;
use crate::api::Api;
use crate::core::Core;
use crate::json::{Json, containers};
use crate::store::Key;
use crate::view::Stage;
use crate::view::lower::port_number;

impl Api {
    /// Authorizes a request as [`Api::call`] does. The caller may send that one request, and no other.
    pub(crate) async fn proxy(&self, caller: &Caller, request: &Request) -> Result<Duplex, Status> {
        self.authorize(caller, request).await?;
        let path = Subresource::parse(&request.path).filter(|path| path.way == Way::Proxy);
        let path = path.ok_or_else(|| Status::bad_request("the path is not that of a proxy"))?;
        let (name, wanted) = match path.name.split(':').collect::<Vec<_>>()[..] {
            [name] => (name, ""),
            [name, port] | ["" | "http", name, port] => (name, port),
            _ => {
                return Err(Status::bad_request(
                    "a proxy takes [http:]NAME[:PORT], and speaks no TLS",
                ));
            }
        };
        let (key, wanted) = (Key::new(path.kind, path.namespace, name), wanted.to_owned());
        let found = self.engine.read(move |core, _| {
            let (pod, port) = match key.kind {
                Kind::Service => endpoint(core, &key, &wanted)?,
                _ => {
                    let port = pod_port(&core.state.store.require(&key)?, &wanted);
                    let missing = || Status::bad_request(format!("the pod has no port {wanted:?}"));
                    (key, port.ok_or_else(missing)?)
                }
            };
            Ok((running(core, &pod)?, port))
        });
        let ((peer, pod), port) = found.await?;
        open(self, peer, Target::Port { pod, port }).await
    }
}

/// By number or name. With neither it is the first that the pod declares, or else HTTP's.
fn pod_port(pod: &Value, wanted: &str) -> Option<u16> {
    let mut declared = containers(&pod["spec"]).flat_map(|it| it["ports"].items());
    let found = declared.find(|it| wanted.is_empty() || it["name"] == wanted);
    let found = found.and_then(|it| port_number(&it["containerPort"]));
    port(wanted).or(found).or(wanted.is_empty().then_some(80))
}

/// A ready pod of the Service, taken at random from those that can be reached.
fn endpoint(core: &Core, key: &Key, wanted: &str) -> Result<(Key, u16), Status> {
    let (service, view) = (core.state.store.require(key)?, &core.state.view);
    let ports = service["spec"]["ports"].items();
    let named = |it: &&Value| {
        it["name"].text() == wanted || port(wanted).is_some_and(|number| it["port"] == number)
    };
    let only = ports.first().filter(|_| wanted.is_empty() && ports.len() == 1);
    let target = &ports.iter().find(named).or(only).ok_or_else(|| {
        unavailable(format!("no service port {wanted:?} found for service {:?}", key.name))
    })?["targetPort"];
    let target = target.as_str().map_or_else(|| target.to_string(), str::to_owned);

    let selector = service["spec"]["selector"].string_map();
    let serves = |key: &&Key| {
        let pod = view.pod(key).filter(|pod| matches!(pod.stage, Stage::Ready { .. }));
        let node = pod.filter(|pod| pod.deletion.is_none()).and_then(|pod| pod.node());
        node.is_some_and(|node| core.fleet.peer(node).is_some())
            && view
                .objects
                .get(*key)
                .is_some_and(|it| crate::view::has_all(&it.meta.labels, &selector))
    };
    let pods = view.keys_in(Kind::Pod, &key.namespace).filter(|_| !selector.is_empty());
    let none = || unavailable(format!("no endpoints available for service {:?}", key.name));
    let pod = fastrand::choice(pods.filter(serves).collect::<Vec<_>>()).ok_or_else(none)?;
    Ok((pod.clone(), pod_port(&core.state.store.require(pod)?, &target).ok_or_else(none)?))
}
