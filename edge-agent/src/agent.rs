//! Puts an agent together from its parts.

use std::sync::Arc;

use skerry_podnet::Network;
use skerry_protocol::{Hello, Resources, capability, keys};
use skerry_sandbox::Sandbox;
use tokio::sync::{Notify, watch};
use tracing::Instrument;

use crate::board::Board;
use crate::cache::Cache;
use crate::clock::Clock;
use crate::data_dir::DataDir;
use crate::identity::{self, Member};
use crate::images::Images;
use crate::ledger::Ledger;
use crate::lessee::Lessee;
use crate::link::{Inbox, Link, Uplink};
use crate::logs::{Destination, Outlet};
use crate::node::Node;
use crate::pod::{Context, NodeFacts};
use crate::queries::Queries;
use crate::task::{Task, blocking};
use crate::volumes::Places;
use crate::{AgentError, PodLogs, RunArgs, intake, machine};

/// Runs an agent until `shutdown` resolves, which ends its pods at once. They start again with the
/// next agent on the same data directory. Several agents may share a process.
pub async fn run(args: RunArgs, shutdown: impl Future<Output = ()>) -> Result<(), AgentError> {
    let serve = async {
        let path = args.data_dir.clone();
        let data_dir = blocking(move || DataDir::open(&path)).await?;
        let places = Places::new(&data_dir, &args.allow_paths)?;
        let member = identity::establish(data_dir.identity(), &args).await?;
        let span = tracing::error_span!("node", name = %member.name);
        serve(&args, &data_dir, places, member).instrument(span).await
    };
    tokio::select! {
        () = shutdown => Ok(()),
        outcome = Box::pin(serve) => outcome,
    }
}

async fn serve(
    args: &RunArgs,
    data_dir: &DataDir,
    places: Places,
    member: Member,
) -> Result<(), AgentError> {
    machine::raise_descriptor_limit();
    let (clock, signing_key) = (Clock::start(), member.credentials.cluster.signing_key);
    let (path, name) = (data_dir.cache(), member.name.clone());
    let (cache, ledger) = blocking(move || {
        let mut cache = Cache::new(path.clone());
        let rows = cache.read().map_err(|error| AgentError::Cache(path, Box::new(error)))?;
        let ledger = Ledger::from_rows(&rows, &signing_key, &name);
        Ok::<_, AgentError>((cache, ledger))
    })
    .await?;
    let sandbox = blocking(|| Sandbox::new(skerry_sandbox::Options::default())).await?;
    let destination = match args.pod_logs {
        PodLogs::Memory => None,
        PodLogs::Disk => Some(Destination::Files(data_dir.logs())),
        PodLogs::Journal => Some(Destination::Journal(args.journal_socket.clone())),
    };
    let (capacity, allocatable) = machine::resources(args);
    let hello = hello(args, &sandbox, capacity, allocatable)?;
    let (board, uplink) = (Arc::new(Board::new(clock)), Arc::new(Uplink::new(clock)));
    let changed = Arc::new(Notify::new());
    let lessee = Arc::new(Lessee::new(clock, changed.clone()));
    let context = Arc::new(Context {
        clock,
        board: board.clone(),
        sandbox: sandbox.clone(),
        network: Network::new(),
        listen: args.listen_address(),
        facts: NodeFacts {
            name: member.name.clone(),
            host_address: args.host_address,
            allocatable,
        },
        places,
        outlet: destination.map(Outlet::start).transpose().map_err(AgentError::PodLogs)?,
        roster: Arc::default(),
        lessee: lessee.clone(),
        changed: changed.clone(),
    });

    let inbox = Arc::new(Inbox::new(ledger.assignment.clone()));
    let (sites, new_sites) = watch::channel(ledger.site.clone());
    let (deliveries, new_deliveries) = watch::channel(None);
    let intake = intake::run(uplink.clone(), ledger.documents.clone(), inbox.offers(), deliveries);
    let images =
        Images::new(data_dir.images(), args, sandbox, uplink.clone(), signing_key, changed);
    let queries = Queries { roster: context.roster.clone(), board: board.clone() };
    let cached = ledger.assignment.as_ref().map_or(0, |assignment| assignment.content.pods.len());
    tracing::info!("started; pods in the cache: {cached}");

    let node = Node::start(context, cache, ledger, images, inbox.clone()).await;
    let renewals = lessee.clone().renew(uplink.clone());
    let link = Link { clock, member, hello, board, uplink, queries, lessee, inbox, sites };
    let _tasks = [Task::spawn(intake), Task::spawn(renewals), Task::spawn(link.run())];
    node.run(new_deliveries, new_sites).await;
    Ok(())
}

fn hello(
    args: &RunArgs,
    sandbox: &Sandbox,
    capacity: Resources,
    allocatable: Resources,
) -> Result<Hello, AgentError> {
    let host_path = (!args.allow_paths.is_empty()).then_some(capability::HOST_PATH);
    let fingerprint = sandbox.fingerprint();
    let engine = fingerprint.split('-').next().unwrap_or_default();
    Ok(Hello {
        run: u64::from_le_bytes(keys::random()?),
        agent_version: env!("CARGO_PKG_VERSION").into(),
        capabilities: [capability::PODS].into_iter().chain(host_path).map(String::from).collect(),
        architecture: machine::architecture().into(),
        operating_system: std::env::consts::OS.into(),
        os_image: machine::os_image(),
        kernel: machine::kernel(),
        runtime: engine.replacen("wasmtime", "wasmtime://", 1),
        capacity,
        allocatable,
        labels: args.labels.clone(),
        host_address: args.host_address,
        assignment: None,
        site: None,
        keep_alive_seconds: 25, // UNFINISHED
        last_stop: skerry_protocol::status::Cause::new("Unknown", ""), // UNFINISHED
    })
}
