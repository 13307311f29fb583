//! The HTTPS door, driven by the programs that people have.

mod helm;
mod http;
mod k9s;
mod objects;
mod pods;
mod workloads;

use std::net::SocketAddr;
use std::process::Command;

use serde_json::Value;
use skerry_tests::{Cluster, Output, Process, ensure, eventually, program, run};

/// An outside program that knows of this cluster and of none of the user's own settings.
pub(crate) fn tool(cluster: &Cluster, name: &str) -> Option<Command> {
    let (mut command, scratch) = (program(name)?, &cluster.scratch);
    command.current_dir(scratch.path("")).env_clear().env("HOME", scratch.path("home"));
    command.envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    // Go programs go straight to loopback. Anything else meets a port where nobody listens.
    let nowhere = format!("http://{}:1", cluster.broker.ip());
    command.env("HTTPS_PROXY", &nowhere).env("HTTP_PROXY", &nowhere);
    command.env("KUBECONFIG", cluster.data_dir.join("admin.conf"));
    Some(command)
}

struct Kubectl<'a>(&'a Cluster);

impl<'a> Kubectl<'a> {
    fn of(cluster: &'a Cluster) -> Option<Self> {
        program("kubectl").map(|_| Self(cluster))
    }

    /// The arguments are split at spaces.
    fn command(&self, arguments: &str) -> Command {
        let mut command = tool(self.0, "kubectl").unwrap();
        command.args(arguments.split_whitespace());
        command
    }

    #[track_caller]
    fn fed(&self, arguments: &str, input: impl ToString) -> Output {
        run(&mut self.command(arguments), input.to_string())
    }

    #[track_caller]
    fn run(&self, arguments: &str) -> Output {
        self.fed(arguments, "")
    }

    /// Demands success, without a warning and with all of `phrases` in the output.
    #[track_caller]
    fn says(&self, arguments: &str, phrases: &[&str]) -> String {
        let output = self.run(arguments);
        assert!(output.stderr.is_empty(), "{output}");
        assert!(
            phrases.iter().all(|it| output.stdout.contains(it)),
            "expected {phrases:?}: {output}"
        );
        output.success()
    }

    #[track_caller]
    fn comes_to_say(&self, arguments: &str, phrase: &str) -> String {
        eventually(&format!("`kubectl {arguments}` says {phrase:?}"), || {
            let said = self.run(arguments).result()?;
            ensure(said.contains(phrase), &said).map(|()| said)
        })
    }

    #[track_caller]
    fn get(&self, what: &str) -> Value {
        self.run(&format!("get {what} -o json")).json()
    }

    /// The options that show this token, and no certificate.
    fn bearing(&self, token: &str) -> String {
        let server = format!("--server https://{}:6443", self.0.broker.ip());
        format!(
            "--kubeconfig /dev/null --certificate-authority controller/ca.crt {server} --token {token}"
        )
    }

    fn spawn(&self, name: &str, arguments: &str) -> Process {
        self.0.scratch.spawn(name, self.command(arguments))
    }

    /// `kubectl proxy`, which lets a test speak plain HTTP to the door as the administrator.
    fn proxy(&self) -> (Process, SocketAddr) {
        let address = SocketAddr::from((self.0.scratch.new_address(), 8001));
        let options =
            format!("--address {} --port 8001 --accept-hosts .* --reject-paths ^$", address.ip());
        let mut proxy = self.spawn("proxy", &format!("proxy {options}"));
        proxy.wait_for_log("Starting to serve");
        (proxy, address)
    }
}
