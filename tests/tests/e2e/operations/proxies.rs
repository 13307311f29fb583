//! Networks whose only way out is an HTTP proxy, which is Debian's Squid here.

use std::fs::{self, Permissions};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustix::process::Signal;
use serde_json::json;
use skerry_tests::manifest::{pod, pod_spec};
use skerry_tests::{Agent, Cluster, Process, ensure, eventually, program};
use tempfile::TempDir;

use crate::support::pods::{answers, refuses, server};
use crate::support::web;

const LOGIN: &str = "shop:p%40ss";
/// Only the proxy can resolve it.
const OUTSIDE: &str = "prices.example";

struct Squid {
    process: Process,
    address: SocketAddr,
    /// Open to all, since Squid gives up root.
    dir: TempDir,
}

impl Squid {
    /// It lets through the API's port and [`OUTSIDE`], which is at `outside`.
    fn start(cluster: &Cluster, outside: Ipv4Addr, inspects: bool) -> Option<Self> {
        let (mut command, dir) = (program("squid")?, tempfile::tempdir().unwrap());
        let address = SocketAddr::from((cluster.scratch.new_address(), 13128));
        fs::set_permissions(&dir, Permissions::from_mode(0o777)).unwrap();
        let write = |name: &str, text: String| {
            let path = dir.path().join(name);
            fs::write(&path, text).unwrap();
            fs::set_permissions(&path, Permissions::from_mode(0o777)).unwrap();
            path.display().to_string()
        };
        let check = "#!/bin/sh\nwhile read -r line; do case $line in 'shop p@ss'|'shop p%40ss') echo OK;; *) echo ERR;; esac; done\n";
        let (check, hosts) =
            (write("check", check.into()), write("hosts", format!("{outside} {OUTSIDE}\n")));
        let (empty, home, ip) = (write("empty", String::new()), dir.path().display(), address.ip());

        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "inspection");
        let authority =
            CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let forged = CertificateParams::new([cluster.broker.ip().to_string()]).unwrap();
        let forged = write(
            "forged.pem",
            forged.signed_by(&key, &authority).unwrap().pem() + &key.serialize_pem(),
        );
        write("ca.pem", authority.pem());
        let inspection = format!(
            "ssl-bump tls-cert={forged} generate-host-certificates=off\nssl_bump bump all\n\
             sslproxy_cert_error allow all\nhttp_upgrade_request_protocols websocket allow all"
        );
        let inspection = if inspects { &inspection } else { "" };
        let config = format!(
            "http_port {address} {inspection}\n\
             auth_param basic program {check}\nacl known proxy_auth REQUIRED\nhttp_access deny !known\n\
             acl api port 6443\nacl outside dstdomain -n {OUTSIDE}\n\
             http_access allow api\nhttp_access allow outside\nhttp_access deny all\n\
             hosts_file {hosts}\ndns_nameservers {ip}\nudp_incoming_address {ip}\nvisible_hostname proxy\n\
             access_log stdio:{home}/access.log\ncache_log {home}/cache.log\npid_filename none\n\
             mime_table {empty}\nicon_directory {home}\nerror_directory {home}\nerr_page_stylesheet {empty}\n\
             unlinkd_program /bin/cat\nlogfile_daemon /bin/cat\n\
             cache deny all\ncache_mem 0\npinger_enable off\nnetdb_filename none\nmax_filedescriptors 1024\n\
             shutdown_lifetime 0 seconds\n"
        );
        let name = format!("skerry{}", fastrand::u32(..));
        command.args(["-N", "-d1", "-n", &name, "-f", &write("squid.conf", config)]);
        let mut process = cluster.scratch.spawn("squid", command);
        eventually("Squid listens", || {
            assert!(process.is_running(), "Squid has ended");
            TcpStream::connect(address).map_err(|error| error.to_string())
        });
        Some(Self { process, address, dir })
    }

    fn url(&self, login: &str) -> String {
        format!("http://{login}@{}", self.address)
    }

    fn ca(&self) -> PathBuf {
        self.dir.path().join("ca.pem")
    }
}

impl Drop for Squid {
    /// Only then does it remove its shared memory.
    fn drop(&mut self) {
        if self.process.is_running() {
            self.process.signal(Signal::TERM);
            self.process.wait();
        }
    }
}

fn door(cluster: &Cluster) -> String {
    format!("wss://{}:6443", cluster.broker.ip())
}

#[track_caller]
fn status_with(agent: &Agent, text: &str) -> String {
    eventually(&format!("the status has {text:?}"), || {
        let status = agent.local("status").stdout;
        ensure(status.contains(text), &status).map(|()| status)
    })
}

#[test]
fn an_agent_and_the_command_line_work_through_squid_and_a_refusal_is_named() {
    let (cluster, origin) = web::one_node();
    let Some(squid) = Squid::start(&cluster, origin.address, false) else { return };
    web::start_server(&cluster, &origin, "origin", 8080);
    let (door, proxy) = (door(&cluster), squid.url(LOGIN));
    let token = cluster.skerry(&format!("token create --broker {door}")).success();

    let refused = cluster
        .spawn_agent("refused", &["--join", token.trim(), "--proxy", &squid.url("shop:wrong")]);
    let status = status_with(&refused, "407");
    assert!(
        status.contains(&format!("proxy at {}", squid.address)) && !status.contains("wrong"),
        "{status}"
    );

    let agent =
        cluster.spawn_agent("shop", &["--name", "shop", "--join", token.trim(), "--proxy", &proxy]);
    cluster.wait_for_node("shop", true);
    let mut till = pod("till", pod_spec(server(8080, json!({}))));
    till["spec"]["nodeName"] = "shop".into();
    till["metadata"]["annotations"] = json!({ "skerry.dev/egress": format!("{OUTSIDE}:8080") });
    cluster.apply(till);
    answers(agent.port(8080), &format!("fetch http://{OUTSIDE}:8080/env%2BPOD_NAME"), "origin\n");
    refuses(agent.port(8080), "fetch http://ungranted.example:8080/");
    cluster.log_with(&format!("till --via {door} --proxy {proxy}"), "listening on 80");
    cluster.skerry(&format!("get nodes --proxy {proxy}")).failure(&["proxy", "403"]);

    drop(squid);
    cluster.wait_for_node("shop", false);
    status_with(&agent, "proxy");
    assert!(!agent.process.log().contains("p%40ss"));
}

#[test]
fn behind_tls_inspection_it_takes_the_extra_ca() {
    let cluster = Cluster::start();
    cluster.push_prebuilt("toolbox");
    let Some(squid) = Squid::start(&cluster, cluster.scratch.new_address(), true) else { return };
    let (door, proxy, ca) = (door(&cluster), squid.url(LOGIN), squid.ca().display().to_string());
    let through = format!("get nodes --via {door} --proxy {proxy}");
    cluster.skerry(&through).failure(&["--extra-ca"]);
    cluster.skerry(&format!("{through} --extra-ca {ca}")).success();
    let agent =
        cluster.add_agent_with("shop", &["--broker", &door, "--proxy", &proxy, "--extra-ca", &ca]);
    web::start_server(&cluster, &agent, "till", 8080);
}
