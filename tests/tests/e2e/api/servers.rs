//! The two servers of the differential test, each behind a `kubectl proxy` that does the TLS.

use std::net::SocketAddr;

use skerry_tests::{Cluster, Kubernetes, Process, Scratch, eventually, http, program};

pub(super) struct Server {
    /// Speaks plain HTTP, as an administrator.
    pub address: SocketAddr,
    processes: Vec<Process>,
}

impl Server {
    pub(super) fn skerry(cluster: &Cluster) -> Option<Self> {
        let config = cluster.data_dir.join("admin.conf");
        let login = format!("--kubeconfig={}", config.display());
        Self::behind_proxy(&cluster.scratch, "skerry-proxy", &[login], Vec::new())
    }

    pub(super) fn kubernetes(scratch: &Scratch) -> Option<Self> {
        let processes = Kubernetes::start(scratch, false)?.processes;
        Self::behind_proxy(scratch, "kubernetes-proxy", &[Kubernetes::CONFIG.into()], processes)
    }

    fn behind_proxy(
        scratch: &Scratch,
        name: &str,
        login: &[String],
        processes: Vec<Process>,
    ) -> Option<Self> {
        let mut server = Self { address: (scratch.new_address(), 8001).into(), processes };
        let (host, mut kubectl) = (server.address.ip(), program("kubectl")?);
        kubectl.args(login);
        let arguments = format!("proxy --address={host} --port=8001 --accept-hosts=^{host}$");
        server.processes.push(scratch.spawn_with(name, kubectl, &arguments));
        eventually(&format!("{name} leads to a ready server"), || {
            assert!(server.processes.iter_mut().all(Process::is_running), "a process has ended");
            http::get(server.address, "/readyz")
        });
        Some(server)
    }
}
