//! Images that `oras` has pushed to a Docker registry.

use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::process::Command;

use serde_json::{Value, json};
use skerry_tests::{Cluster, Process, eventually, prebuilt_guest, program, run};

use crate::support::pods::{launch, secret, toolbox, waits, warned, with};

const PASSWORD: &str = "gannet";
/// The user `pi`, with the bcrypt hash of [`PASSWORD`].
const HTPASSWD: &str = "pi:$2y$04$SkerryTestRegistrySaleKAJ2Ra8rBk.VFuUk5/M./DEGeTmf.PS\n";

pub(crate) struct Registry<'a> {
    cluster: &'a Cluster,
    pub address: SocketAddr,
    process: Process,
}

/// An outside program, blind to the user's settings and proxies.
fn confined(name: &str, cluster: &Cluster) -> Option<Command> {
    let mut command = program(name)?;
    command.env_clear().env("HOME", cluster.scratch.path("home"));
    command.current_dir(cluster.scratch.path(""));
    Some(command)
}

impl<'a> Registry<'a> {
    /// `settings` are added to its configuration.
    pub(crate) fn start(cluster: &'a Cluster, settings: Value) -> Option<Self> {
        let (mut command, _) = confined("docker-registry", cluster).zip(program("oras"))?;
        let scratch = &cluster.scratch;
        let address = SocketAddr::from((scratch.new_address(), 15000));
        let config = json!({
            "version": "0.1",
            "storage": { "filesystem": { "rootdirectory": scratch.path("registry") } },
            "http": { "addr": address },
        });
        command
            .arg("serve")
            .arg(scratch.write("registry.yaml", with(config, settings).to_string()));
        let process = scratch.spawn("registry", command);
        eventually("the registry listens", || {
            TcpStream::connect(address).map_err(|e| e.to_string())
        });
        fs::copy(prebuilt_guest("toolbox-p1"), scratch.path("app.wasm")).unwrap();
        Some(Self { cluster, address, process })
    }

    /// `oras push`, with files of the scratch directory. Returns the manifest's digest.
    pub(crate) fn push(&self, name: &str, arguments: &str) -> String {
        let mut oras = confined("oras", self.cluster).unwrap();
        oras.args(["push", "--plain-http", "--format=json", &format!("{}/{name}", self.address)]);
        run(oras.args(arguments.split(' ')), "").json()["digest"].as_str().unwrap().to_owned()
    }

    pub(crate) fn launch(&self, pod: &str, name: &str, more: Value) {
        let image = json!({ "image": format!("{}/{name}", self.address) });
        launch(self.cluster, pod, toolbox("log pulled then sleep", image), more);
    }
}

#[test]
fn the_controller_pulls_wasm_artifacts_and_explains_what_is_not_one() {
    let cluster = Cluster::start();
    let Some(mut registry) = Registry::start(&cluster, json!({})) else { return };
    let _agent = cluster.add_agent("solo");
    let digest = registry.push("team/plain:v1", "app.wasm");
    cluster.scratch.write("wasm.json", r#"{"architecture":"wasm","os":"wasip1"}"#);
    let config = "--config wasm.json:application/vnd.wasm.config.v0+json";
    registry.push("typed:v1", &format!("{config} app.wasm:application/wasm"));
    cluster.scratch.write("notes.txt", "high water at noon\n");
    registry.push("notes:v1", "notes.txt");
    let mut tar = Command::new("tar");
    run(tar.args(["-cf", "root.tar", "notes.txt"]).current_dir(cluster.scratch.path("")), "")
        .success();
    cluster.scratch.write("linux.json", r#"{"architecture":"arm64","os":"linux"}"#);
    let config = "--config linux.json:application/vnd.oci.image.config.v1+json";
    registry.push("linux:v1", &format!("{config} root.tar:application/vnd.oci.image.layer.v1.tar"));

    let by_digest = format!("team/plain@{digest}");
    for (pod, name) in [("plain", "team/plain:v1"), ("typed", "typed:v1"), ("pinned", &by_digest)] {
        registry.launch(pod, name, json!({}));
        cluster.log_with(pod, "pulled");
    }
    for (pod, why) in [
        ("linux", "this is a Linux container image"),
        ("notes", "not WebAssembly"),
        ("absent", "the registry has no such image"),
    ] {
        registry.launch(pod, &format!("{pod}:v1"), json!({}));
        waits(&cluster, pod, "ErrImagePull", why);
        warned(&cluster, pod, "Failed", why);
    }

    registry.process.kill();
    registry.launch("later", "team/plain:v1", json!({}));
    cluster.log_with("later", "pulled");
    assert_eq!(cluster.ready_pods("plain", 1)[0].restarts(), 0);
}

#[test]
fn a_private_registry_needs_an_image_pull_secret() {
    let cluster = Cluster::start();
    let htpasswd = json!({ "realm": "depot", "path": cluster.scratch.write("htpasswd", HTPASSWD) });
    let Some(registry) = Registry::start(&cluster, json!({ "auth": { "htpasswd": htpasswd } }))
    else {
        return;
    };
    let _agent = cluster.add_agent("solo");
    registry.push("app:v1", &format!("--username pi --password {PASSWORD} app.wasm"));
    let store_login = |password: &str| {
        let login = json!({ "username": "pi", "password": password });
        let config = json!({ "auths": { registry.address.to_string(): login } });
        let secret = secret("depot", json!({ ".dockerconfigjson": config.to_string() }));
        cluster.apply(with(secret, json!({ "type": "kubernetes.io/dockerconfigjson" })));
    };

    store_login("mistaken");
    registry.launch("anonymous", "app:v1", json!({}));
    registry.launch("member", "app:v1", json!({ "imagePullSecrets": [{ "name": "depot" }] }));
    for pod in ["anonymous", "member"] {
        waits(&cluster, pod, "ErrImagePull", "imagePullSecrets");
        warned(&cluster, pod, "Failed", "refused");
    }

    store_login(PASSWORD);
    cluster.log_with("member", "pulled");
    let told = cluster.skerry("describe pods").success() + &cluster.controller.log();
    assert!(!told.contains(PASSWORD) && !told.contains("mistaken"), "{told}");
}
