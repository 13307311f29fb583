//! A Nomad server and a client with `raw_exec`, with tokens on and nothing that looks outward.

use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use skerry_tests::{Process, Scratch, ensure, eventually, http, program};

pub(crate) struct Nomad {
    pub client: Process,
    pub server: Process,
    api: SocketAddr,
    token: String,
    scratch: Scratch,
}

impl Nomad {
    pub(crate) fn start() -> Self {
        let scratch = Scratch::default();
        let [hub, node] = [(); 2].map(|()| scratch.new_address());
        let start = |role: &str, address, own: Value| {
            let config = json!({
                "data_dir": scratch.path(role),
                "bind_addr": address,
                "advertise": { "http": address, "rpc": address, "serf": address },
                "log_level": "WARN",
                "disable_update_check": true,
                "acl": { "enabled": true },
                "consul": { "auto_advertise": false, "server_auto_join": false, "client_auto_join": false },
                role: own,
            });
            scratch.write(format!("{role}.json"), config.to_string());
            scratch.write("driver.hcl", r#"plugin "raw_exec" { config { enabled = true } }"#);
            scratch.spawn_with(
                role,
                program("nomad").unwrap(),
                &format!("agent -config {role}.json -config driver.hcl"),
            )
        };
        let server = start("server", hub, json!({ "enabled": true, "bootstrap_expect": 1 }));
        let api = (hub, 4646).into();
        let token = eventually("Nomad has a leader", || {
            let answer = http::request(api, "PUT", "/v1/acl/bootstrap", "")?;
            let token: Value = serde_json::from_str(&answer.body).map_err(|_| answer.body)?;
            Ok(format!("X-Nomad-Token: {}", token["SecretID"].as_str().unwrap()))
        });
        let options = json!({ "fingerprint.denylist": "env_aws,env_azure,env_digitalocean,env_gce,consul,vault" });
        let client = json!({
            "enabled": true, "servers": [hub], "network_interface": "lo", "cpu_total_compute": 8000, "options": options,
        });
        let nomad = Self { client: start("client", node, client), server, api, token, scratch };
        eventually("Nomad's client is ready", || {
            let (nodes, _) = nomad.call("GET", "/v1/nodes", "");
            ensure(
                nodes[0]["Status"] == "ready" && nodes[0]["Drivers"]["raw_exec"]["Healthy"] == true,
                nodes,
            )
        });
        nomad
    }

    /// With the index from which a query can wait.
    fn call(&self, method: &str, path: &str, body: &str) -> (Value, String) {
        let answer = http::request_with(
            self.api,
            method,
            path,
            &[&self.token, "Accept-Encoding: identity"],
            body,
        )
        .unwrap();
        let index = answer.header("x-nomad-index").unwrap_or("0").to_owned();
        (serde_json::from_str(&answer.body).expect(&answer.body), index)
    }

    fn wait_for(&self, name: &str, running: usize) {
        let mut index = "0".to_owned();
        crate::meter::until(|| {
            let all;
            (all, index) =
                self.call("GET", &format!("/v1/job/{name}/allocations?index={index}&wait=5s"), "");
            all.as_array().unwrap().iter().filter(|it| it["ClientStatus"] == "running").count()
                == running
        });
    }

    /// Returns when the server shows that many tasks that sleep as running.
    pub(crate) fn run(&self, name: &str, count: usize) {
        let task = json!({
            "Name": "main",
            "Driver": "raw_exec",
            "Config": { "command": "/bin/sleep", "args": ["3600"] },
            "Resources": { "CPU": 20, "MemoryMB": 32 },
        });
        let job = json!({ "ID": name, "TaskGroups": [{ "Name": "main", "Count": count, "Tasks": [task] }] });
        self.call("PUT", "/v1/jobs", &json!({ "Job": job }).to_string());
        self.wait_for(name, count);
    }

    /// Tasks outlive a client that is killed.
    pub(crate) fn stop(&self, name: &str) {
        self.call("DELETE", &format!("/v1/job/{name}"), "");
        self.wait_for(name, 0);
    }
}

impl Drop for Nomad {
    /// The client mounts two directories for each task, and leaves them.
    fn drop(&mut self) {
        self.client.kill();
        let (mounts, own) =
            (std::fs::read_to_string("/proc/mounts").unwrap(), self.scratch.path("client"));
        for place in mounts
            .lines()
            .filter_map(|it| it.split(' ').nth(1))
            .filter(|it| Path::new(it).starts_with(&own))
        {
            let _ = Command::new("umount").arg(place).status();
        }
    }
}
