//! A controller and its agents.

use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::Arc;

use crate::{
    Client, Mosquitto, Output, Postgres, Process, Proxy, Scratch, ensure, eventually, run,
};

/// Not MQTT's own port, which a broker of the system may hold on every address.
const BROKER_PORT: u16 = 18883;

/// With this variable, a test that names no broker gets Mosquitto, and PostgreSQL as its store.
const SHARED: &str = "SKERRY_TEST_SHARED";

/// A running controller. It dereferences to its administrator's [`Client`].
pub struct Cluster {
    pub controller: Process,
    /// Where the embedded broker listens, if the controller has one.
    pub broker: SocketAddr,
    pub data_dir: PathBuf,
    client: Client,
    /// With [`SHARED`] set.
    backing: Option<(Mosquitto, Postgres)>,
}

/// A running agent, with a loopback address of its own.
pub struct Agent {
    pub process: Process,
    pub name: String,
    pub address: Ipv4Addr,
    pub data_dir: PathBuf,
    /// Keeps the directory and the addresses for as long as the process.
    scratch: Arc<Scratch>,
}

impl Agent {
    /// Where the host reaches one of this node's host ports or node ports.
    pub fn port(&self, port: u16) -> SocketAddr {
        (self.address, port).into()
    }

    /// A command that a person at the device runs, such as `status`. It is split at spaces.
    #[track_caller]
    pub fn local(&self, arguments: &str) -> Output {
        let mut command = self.scratch.command("skerry-agent");
        run(command.args(arguments.split_whitespace()).arg("--data-dir").arg(&self.data_dir), "")
    }
}

impl Cluster {
    /// A controller with its embedded broker, and no nodes yet.
    pub fn start() -> Self {
        Self::start_with(Arc::default(), &[])
    }

    /// [`Self::start`], with more arguments for `skerry controller`.
    pub fn start_with(scratch: Arc<Scratch>, arguments: &[&str]) -> Self {
        let address = scratch.new_address();
        Self::start_at(address, scratch, arguments)
    }

    /// [`Self::start_with`], at an address of the caller's.
    pub(crate) fn start_at(address: Ipv4Addr, scratch: Arc<Scratch>, arguments: &[&str]) -> Self {
        let broker = SocketAddr::from((address, BROKER_PORT));
        let data_dir = scratch.path("controller");
        let mut command = scratch.command("skerry");
        command.arg("controller").arg("--data-dir").arg(&data_dir).args(arguments);
        let is_embedded = !arguments.contains(&"--broker");
        let backing = (is_embedded && std::env::var_os(SHARED).is_some()).then(|| {
            let mosquitto =
                Mosquitto::start(&scratch, broker, &[Mosquitto::OPEN, Mosquitto::ROOMY].join("\n"));
            mosquitto
                .zip(Postgres::start(&scratch, &[]))
                .expect("Mosquitto and PostgreSQL are installed")
        });
        if let Some((_, postgres)) = &backing {
            command.args(["--broker", &format!("mqtt://{broker}"), "--store", &postgres.url()]);
        }
        if is_embedded && backing.is_none() {
            command.args(["--mqtt-listen", &broker.to_string()]);
        } else {
            command.args(["--api-listen", &format!("{address}:6443")]);
        }
        let controller = scratch.spawn("controller", command);
        let client = Client { config: Some(data_dir.join("admin.conf")), scratch };
        let mut cluster = Self { controller, broker, data_dir, client, backing };
        cluster.wait_for_controller();
        cluster
    }

    /// Kills the controller if it is running, starts it again, and waits until it answers.
    pub fn restart_controller(&mut self) {
        self.controller.restart();
        self.wait_for_controller();
    }

    fn wait_for_controller(&mut self) {
        eventually("the controller answers", || {
            assert!(self.controller.is_running(), "the controller has ended");
            ensure(self.data_dir.join("admin.conf").exists(), "no admin.conf")?;
            self.client.skerry("get namespace default").result()
        });
    }

    /// Another controller with these arguments, in the scratch directory `name`. It is not waited for.
    pub fn spawn_controller(&self, name: &str, arguments: &[&str]) -> Process {
        let (mut command, door) =
            (self.scratch.command("skerry"), format!("{}:6443", self.scratch.new_address()));
        command.args(["controller", "--data-dir", name, "--api-listen", &door]).args(arguments);
        self.scratch.spawn(name, command)
    }

    /// A new join token.
    pub fn token(&self) -> String {
        self.skerry("token create").success().trim().to_owned()
    }

    /// Joins a node, and waits until it is ready.
    pub fn add_agent(&self, name: &str) -> Agent {
        self.add_agent_with(name, &[])
    }

    /// [`Self::add_agent`], with more arguments for `skerry-agent run`.
    pub fn add_agent_with(&self, name: &str, arguments: &[&str]) -> Agent {
        let token = self.token();
        self.joined(
            self.spawn_agent(name, &[&["--name", name, "--join", &token], arguments].concat()),
        )
    }

    /// Waits until the agent's node is ready.
    pub(crate) fn joined(&self, mut agent: Agent) -> Agent {
        let name = &agent.name.clone();
        eventually(&format!("{name} has joined"), || {
            assert!(agent.process.is_running(), "the agent {name} has ended");
            self.skerry(&format!("get node {name}")).result()
        });
        self.wait_for_node(name, true);
        agent
    }

    /// Joins a node whose link to the embedded broker runs through a proxy.
    pub fn add_agent_behind_proxy(&self, name: &str, arguments: &[&str]) -> (Agent, Proxy) {
        let proxy = Proxy::start(self.scratch.new_address(), self.broker);
        let url =
            format!("mqtt{}://{}", if self.backing.is_some() { "" } else { "s" }, proxy.address());
        (self.add_agent_with(name, &[&["--broker", &url], arguments].concat()), proxy)
    }

    /// Starts an agent in the scratch directory `name`. It gets no token, and is not waited for.
    pub fn spawn_agent(&self, name: &str, arguments: &[&str]) -> Agent {
        let address = self.scratch.new_address();
        self.spawn_agent_at(
            address,
            name,
            &[&["--host-address", &address.to_string()], arguments].concat(),
        )
    }

    /// `address` is where the test reaches it, and is not passed on.
    pub(crate) fn spawn_agent_at(
        &self,
        address: Ipv4Addr,
        name: &str,
        arguments: &[&str],
    ) -> Agent {
        let scratch = self.scratch.clone();
        let data_dir = scratch.path(name);
        let mut command = scratch.command("skerry-agent");
        command.arg("run").arg("--data-dir").arg(&data_dir);
        command.args(arguments);
        let process = scratch.spawn(name, command);
        Agent { process, name: name.to_owned(), address, data_dir, scratch }
    }
}

impl Deref for Cluster {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}
