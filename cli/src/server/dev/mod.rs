//! `skerry dev`: a controller and some agents in one process, on loopback.

mod demo;
mod nodes;
mod state;
mod switchboard;

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

use anyhow::Result;
use skerry_controller::{Config, Controller, StartError};
use skerry_io::BrokerUrl;

use self::demo::Demo;
use self::nodes::Agents;
use self::state::{DevDir, Ports};
use self::switchboard::{Order, Switchboard};
use super::{program, shell_path};
use crate::api::Api;
use crate::config::{self, Options};
use crate::output::{note, say};
use crate::signal::stop_signal;

/// The nodes share one site, and take one loopback address each.
const MAX_NODES: i64 = 100;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    order: Option<Order>,
    /// Deploy a small web service, and print where it answers
    #[arg(long)]
    demo: bool,
    /// The number of agents
    #[arg(long, value_name = "N", default_value_t = 3)]
    #[arg(value_parser = clap::value_parser!(u8).range(0..=MAX_NODES))]
    nodes: u8,
    /// Where the cluster is kept [default: ~/.local/share/skerry/dev]
    #[arg(long, value_name = "DIR", global = true)]
    data_dir: Option<PathBuf>,
    /// Where kubectl and other Kubernetes clients connect [default: a free port on loopback]
    #[arg(long, value_name = "IP:PORT")]
    api_listen: Option<SocketAddr>,
}

pub(crate) async fn run(args: Args) -> Result<()> {
    let dir = match &args.data_dir {
        Some(dir) => dir.clone(),
        None => config::user_dir()?.join("dev"),
    };
    if let Some(order) = &args.order {
        return switchboard::send(&dir, order);
    }
    anyhow::ensure!(args.nodes > 0 || !args.demo, "the demo needs a node; raise --nodes");
    super::log_warnings();
    let stop = stop_signal()?;
    let dir = DevDir::open(&dir)?;
    let mut controller = start_controller(&dir, args.api_listen).await?;
    let (admin_conf, broker) =
        (controller.admin_conf().to_owned(), controller.broker_url().clone());
    let mut agents = Agents::default();
    let outcome = tokio::select! {
        error = controller.failed() => Err(error.into()),
        Err(error) = serve(&args, &dir, &admin_conf, &broker, &mut agents) => Err(error),
        () = stop => Ok(()),
    };
    controller.stop_deciding().await;
    agents.stop().await;
    controller.stop().await;
    outcome.inspect(|()| say("\nStopped. The same command resumes the cluster."))
}

/// Listens on the ports of the last run if they are free, so that copies of admin.conf stay good.
async fn start_controller(dir: &DevDir, api_listen: Option<SocketAddr>) -> Result<Controller> {
    let local = |port| SocketAddr::from((Ipv4Addr::LOCALHOST, port));
    let mut ports = dir.ports().unwrap_or_default();
    let controller = loop {
        let config = Config {
            api_listen: api_listen.unwrap_or(local(ports.api_port)),
            plain_on_loopback: true,
            ..super::config(dir.path.clone(), local(ports.mqtt_port))
        };
        match Controller::start(config).await {
            Err(StartError::Listen { .. }) if ports.mqtt_port != 0 => ports.mqtt_port = 0,
            Err(StartError::ApiListen { .. }) if ports.api_port != 0 => ports.api_port = 0,
            started => break started?,
        }
    };
    super::tell_if_held(&controller, skerry_controller::Place::at(&dir.path)).await;
    let (mqtt_port, api_port) = (controller.broker_url().port, controller.api_address().port());
    dir.keep_ports(Ports { mqtt_port, api_port })?;
    Ok(controller)
}

async fn serve(
    args: &Args,
    dir: &DevDir,
    admin_conf: &Path,
    broker: &BrokerUrl,
    agents: &mut Agents,
) -> Result<Infallible> {
    let skerry = client_command(admin_conf);
    let api = Api::connect(&Options { config: Some(admin_conf.to_owned()), ..Options::default() })
        .await?;
    let nodes = nodes::plan(args.nodes);
    // Before any agent runs, a node port that is taken can only be another program's.
    let demo = if args.demo { Some(Demo::prepare(&api, &nodes).await?) } else { None };
    let switchboard = Switchboard::open(&dir.path)?;
    agents.start(&api, broker, dir, &nodes).await?;

    let welcome = async {
        nodes::until_ready(&api, &nodes).await?;
        let count =
            if nodes.len() == 1 { "1 node".to_owned() } else { format!("{} nodes", nodes.len()) };
        say(format_args!(
            "Skerry is running with {count}.\n  Broker:  {broker}\n  Data:    {}\n  Config:  {}\n",
            dir.path.display(),
            admin_conf.display(),
        ));
        let next = match demo {
            Some(demo) => demo.deploy(&api, &nodes).await?,
            None => &["get nodes", "get pods -o wide", "apply --help"],
        };
        let link = crate::client::dashboard_link(&api).await?;
        say(format_args!(
            "The dashboard, by a link that works once (`{skerry} dashboard` makes another):"
        ));
        say(format_args!("  {link}\n"));
        say("Try these in another terminal:");
        next.iter().for_each(|command| say(format_args!("  {skerry} {command}")));
        let kubeconfig = shell_path(admin_conf);
        say(format_args!("\nOr with kubectl:\n  kubectl --kubeconfig {kubeconfig} get all"));
        if let Some(node) = nodes.last() {
            let place =
                args.data_dir.as_ref().map(|dir| format!(" --data-dir {}", shell_path(dir)));
            let dev = |verb| {
                format!("{} dev {verb} {}{}", program(), node.name, place.as_deref().unwrap_or(""))
            };
            say(format_args!("\nTo watch an outage:\n  {}\n  {}", dev("cut"), dev("restore")));
        }
        say("\nCtrl-C stops the cluster and keeps its data.");
        drop(api);
        std::future::pending().await
    };
    tokio::select! {
        outcome = agents.serve(&switchboard) => outcome,
        outcome = welcome => outcome,
    }
}

/// Points the client commands at this cluster, and returns how one of them is started.
fn client_command(admin_conf: &Path) -> String {
    let remembered = config::remember_dev(admin_conf).inspect_err(|error| {
        note(format_args!(
            "Warning: client commands will need --config to find this cluster: {error}"
        ));
    });
    let overridden = config::from_environment().is_some_and(|path| path != admin_conf);
    if remembered.is_ok() && !overridden {
        program()
    } else {
        format!("{} --config {}", program(), shell_path(admin_conf))
    }
}
