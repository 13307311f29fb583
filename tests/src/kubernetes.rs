//! A kube-apiserver and its etcd, which listen on and name one loopback address and no other.

use std::net::Ipv4Addr;

use crate::{Process, Scratch, program};

const TOKEN: &str = "administrator";
/// The first needs a controller manager. The others add to an object what Skerry has no use for.
const PLUGINS_OFF: &str = "ServiceAccount,Priority,DefaultTolerationSeconds,TaintNodesByCondition";

pub struct Kubernetes {
    pub processes: Vec<Process>,
    pub host: Ipv4Addr,
}

impl Kubernetes {
    /// The administrator's, in the scratch directory.
    pub const CONFIG: &str = "--kubeconfig=kubernetes.conf";

    pub fn start(scratch: &Scratch, is_durable: bool) -> Option<Self> {
        let (etcd, api_server) = (program("etcd")?, program("kube-apiserver")?);
        let host = scratch.new_address();
        let (clients, peers) = (format!("http://{host}:12379"), format!("http://{host}:12380"));
        let key = rcgen::KeyPair::generate().unwrap();
        scratch.write("accounts.key", key.serialize_pem() + &key.public_key_pem());
        scratch.write("tokens.csv", format!("{TOKEN},admin,admin,system:masters\n"));
        let cluster = serde_json::json!({ "server": format!("https://{host}:16443"), "certificate-authority": "certificates/apiserver.crt" });
        let config = serde_json::json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "it",
            "contexts": [{ "name": "it", "context": { "cluster": "it", "user": "it" } }],
            "clusters": [{ "name": "it", "cluster": cluster }],
            "users": [{ "name": "it", "user": { "token": TOKEN } }],
        });
        scratch.write("kubernetes.conf", config.to_string());
        let etcd = scratch.spawn_with(
            "etcd",
            etcd,
            &format!(
                "--data-dir=etcd --unsafe-no-fsync={} --log-level=error \
             --listen-client-urls={clients} --advertise-client-urls={clients} \
             --listen-peer-urls={peers} --initial-advertise-peer-urls={peers} \
             --initial-cluster=default={peers}",
                !is_durable
            ),
        );
        let mut api_server = scratch.spawn_with("kube-apiserver", api_server, &format!(
            "--etcd-servers={clients} --bind-address={host} --secure-port=16443 \
             --advertise-address={host} --external-hostname={host} --endpoint-reconciler-type=none \
             --cert-dir=certificates --token-auth-file=tokens.csv --authorization-mode=AlwaysAllow \
             --service-account-issuer=https://{host}:16443 --service-account-key-file=accounts.key \
             --service-account-signing-key-file=accounts.key --service-cluster-ip-range=248.0.0.0/12 \
             --enable-priority-and-fairness=false --disable-admission-plugins={PLUGINS_OFF}"
        ));
        api_server.wait_for_log("Serving securely");
        Some(Self { processes: vec![api_server, etcd], host })
    }
}
