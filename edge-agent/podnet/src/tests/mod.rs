mod host;
mod policy;
mod services;
mod tcp;
mod udp;

use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::time::Duration;

use crate::*;

fn ip(pod: u8) -> Ipv4Addr {
    Ipv4Addr::new(240, 0, 0, pod)
}

fn at(pod: u8, port: u16) -> SocketAddrV4 {
    SocketAddrV4::new(ip(pod), port)
}

fn addr(text: &str) -> SocketAddr {
    text.parse().unwrap()
}

fn any(port: u16) -> SocketAddr {
    (Ipv4Addr::UNSPECIFIED, port).into()
}

fn pod(network: &Network, number: u8) -> PodNet {
    network.attach(PodConfig::new(ip(number), "default")).unwrap()
}

const CLUSTER_IP: Ipv4Addr = Ipv4Addr::new(248, 0, 0, 9);
const WEB: SocketAddrV4 = SocketAddrV4::new(CLUSTER_IP, 80);

/// `web` in `default`, from port 80 to port 8080 of `pods`.
fn web(transport: Transport, pods: &[u8]) -> Service {
    web_at(transport, pods.iter().map(|&pod| at(pod, 8080)).collect())
}

fn web_at(transport: Transport, endpoints: Vec<SocketAddrV4>) -> Service {
    let port = ServicePort { transport, port: 80, node_port: None, balanced: false, endpoints };
    let address = ServiceAddress::ClusterIp(CLUSTER_IP);
    Service { ports: vec![port], ..Service::new("default", "web", address) }
}

fn serve(network: &Network, services: Vec<Service>) {
    network.set_plan(&Plan { services, ..Plan::default() });
}

/// Fails the test where it would otherwise hang.
async fn soon<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), work).await.expect("timed out")
}

/// The result, if `work` has one without waiting.
async fn now<T>(work: impl Future<Output = T>) -> Option<T> {
    tokio::select! { biased; result = work => Some(result), () = async {} => None }
}
