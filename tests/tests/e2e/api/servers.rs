//! The two servers of the differential test, each behind a `kubectl proxy` that does the TLS.

use std::net::SocketAddr;
use std::process::Command;

use skerry_tests::{Cluster, Process, Scratch, eventually, http, program};

const TOKEN: &str = "differential";
/// The first needs a controller manager. The others add to an object what Skerry has no use for.
const PLUGINS_OFF: &str = "ServiceAccount,Priority,DefaultTolerationSeconds,TaintNodesByCondition";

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

    /// A kube-apiserver and its etcd, which listen on and name one loopback address and no other.
    pub(super) fn kubernetes(scratch: &Scratch) -> Option<Self> {
        let (etcd, api_server) = (program("etcd")?, program("kube-apiserver")?);
        let host = scratch.new_address();
        let (clients, peers) = (format!("http://{host}:12379"), format!("http://{host}:12380"));
        let key = rcgen::KeyPair::generate().unwrap();
        scratch.write("accounts.key", key.serialize_pem() + &key.public_key_pem());
        scratch.write("tokens.csv", format!("{TOKEN},admin,admin,system:masters\n"));
        let etcd = spawn(
            scratch,
            "etcd",
            etcd,
            &format!(
                "--data-dir=etcd --unsafe-no-fsync --log-level=error \
             --listen-client-urls={clients} --advertise-client-urls={clients} \
             --listen-peer-urls={peers} --initial-advertise-peer-urls={peers} \
             --initial-cluster=default={peers}"
            ),
        );
        let mut api_server = spawn(
            scratch,
            "kube-apiserver",
            api_server,
            &format!(
                "--etcd-servers={clients} --bind-address={host} --secure-port=16443 \
             --advertise-address={host} --external-hostname={host} --endpoint-reconciler-type=none \
             --cert-dir=certificates --token-auth-file=tokens.csv --authorization-mode=AlwaysAllow \
             --service-account-issuer=https://{host}:16443 --service-account-key-file=accounts.key \
             --service-account-signing-key-file=accounts.key --service-cluster-ip-range=248.0.0.0/12 \
             --enable-priority-and-fairness=false --disable-admission-plugins={PLUGINS_OFF}"
            ),
        );
        api_server.wait_for_log("Serving securely");
        let login = [
            format!("--server=https://{host}:16443"),
            format!("--token={TOKEN}"),
            "--certificate-authority=certificates/apiserver.crt".to_owned(),
        ];
        Self::behind_proxy(scratch, "kubernetes-proxy", &login, vec![api_server, etcd])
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
        server.processes.push(spawn(scratch, name, kubectl, &arguments));
        eventually(&format!("{name} leads to a ready server"), || {
            assert!(server.processes.iter_mut().all(Process::is_running), "a process has ended");
            http::get(server.address, "/readyz")
        });
        Some(server)
    }
}

fn spawn(scratch: &Scratch, name: &str, command: Command, arguments: &str) -> Process {
    let mut command = scratch.isolate(command);
    command.args(arguments.split_whitespace());
    scratch.spawn(name, command)
}
