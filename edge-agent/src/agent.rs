//! Puts an agent together from its parts.

mod hello;

use std::panic::{AssertUnwindSafe, resume_unwind};
use std::pin::pin;
use std::sync::{Arc, OnceLock};

use futures::FutureExt;
use skerry_devices::Devices;
use skerry_io::Detour;
use skerry_podnet::Network;
use skerry_protocol::status::Cause;
use skerry_sandbox::{Options, Proxy, Sandbox};
use tokio::sync::{Notify, mpsc, watch};
use tracing::Instrument;

use crate::agent::hello::hello;
use crate::board::Board;
use crate::cache::Cache;
use crate::carried::Carrier;
use crate::clock::{Clock, TimeOfDay, seconds};
use crate::data_dir::DataDir;
use crate::host::Host;
use crate::identity::{self, Member};
use crate::images::Images;
use crate::last_stop::{Marker, Shutdown};
use crate::ledger::Ledger;
use crate::lessee::Lessee;
use crate::link::{Dispatch, Health, Inbox, Link, Tunnels, Uplink};
use crate::local::{Desk, Joined};
use crate::logs::{Destination, Outlet};
use crate::node::Node;
use crate::peers::{Lookout, Peers, Relay};
use crate::pod::{Context, NodeFacts};
use crate::post::Post;
use crate::queries::Queries;
use crate::task::{Task, blocking};
use crate::upgrade::{self, Launch, Upgrader};
use crate::volumes::Places;
use crate::{AgentError, PodLogs, RunArgs, ingress, intake, machine, metrics};

/// Runs an agent until `shutdown` resolves, which ends its pods at once. They start again with the
/// next agent on the same data directory. Several agents may share a process.
pub async fn run(
    args: RunArgs,
    shutdown: impl Future<Output: Into<Shutdown>>,
) -> Result<(), AgentError> {
    let (clock, path, mut shutdown) = (Clock::start(), args.data_dir.clone(), pin!(shutdown));
    let data_dir = blocking(move || DataDir::open(&path)).await?;
    let args = Arc::new(args);
    if !matches!(args.launch, Some(Launch::OnTrial(_))) {
        let args = args.clone();
        blocking(move || upgrade::recover(&args)).await;
    }
    if let Err(error) = args.detour() {
        tracing::warn!("{error}");
    }
    let places = Places::new(&data_dir, &args.allow_paths)?;
    let devices = Devices::new(&args.devices).map_err(AgentError::Devices)?;
    let desk =
        Arc::new(Desk { clock, health: Arc::new(Health::new(clock)), joined: OnceLock::new() });
    let _socket = Task::spawn(desk.clone().serve(data_dir.root().to_owned()));
    let member = tokio::select! {
        _ = &mut shutdown => return Ok(()),
        member = Box::pin(identity::establish(data_dir.identity(), &args, &desk.health)) => member?,
    };

    let marker = Marker::new(data_dir.last_run());
    let span = tracing::error_span!("node", name = %member.name);
    let serve = serve(&args, &data_dir, (places, devices), member, &desk, marker.start().await);
    let outcome = tokio::select! {
        shutdown = shutdown => Ok(Ok(shutdown.into())),
        failure = AssertUnwindSafe(Box::pin(serve.instrument(span))).catch_unwind() => {
            failure.map(|failure| failure.map(|()| Shutdown::Owner))
        }
    };
    let cause = match &outcome {
        Ok(Ok(shutdown)) => shutdown.cause(),
        Ok(Err(error)) => Cause::new("Failed", error.to_string()),
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref().copied()).unwrap_or("no message");
            Cause::new("Panicked", format!("the agent met a bug of its own: {text}"))
        }
    };
    marker.end(cause).await;
    outcome.unwrap_or_else(|panic| resume_unwind(panic)).map(drop)
}

async fn serve(
    args: &Arc<RunArgs>,
    data_dir: &DataDir,
    (places, devices): (Places, Devices),
    member: Member,
    desk: &Desk,
    last_stop: Cause,
) -> Result<(), AgentError> {
    machine::raise_descriptor_limit();
    let (clock, health) = (desk.clock, desk.health.clone());
    let signers = member.signers();
    let (path, fallback, name) = (data_dir.cache(), data_dir.fallback(), member.name.clone());
    let (cache, ledger) = blocking(move || {
        let cache =
            Cache::open(path.clone(), fallback).map_err(|error| AgentError::Cache(path, error))?;
        let ledger = Ledger::from_rows(cache.rows(), &signers, &name);
        Ok::<_, AgentError>((cache, ledger))
    })
    .await?;
    let floor = machine::floor(args);
    let Detour { proxy, extra_roots } = member.credentials.detour.clone();
    let proxy = proxy.map(|server| Arc::new(Proxy::new(server, &args.no_proxy)));
    let sandbox =
        blocking(move || Sandbox::on(floor, Options { extra_roots, proxy, threads: None })).await?;
    let destination = match args.pod_logs {
        PodLogs::Memory => None,
        PodLogs::Disk => Some(Destination::Files(data_dir.logs())),
        PodLogs::Journal => Some(Destination::Journal(args.journal_socket.clone())),
    };
    let (capacity, allocatable) = machine::resources(args);
    let hello = hello(args, &sandbox, capacity, allocatable, last_stop.clone())?;
    let (board, uplink) = (Arc::new(Board::new(clock)), Arc::new(Uplink::new(clock)));
    let changed = Arc::new(Notify::new());
    let lessee = Arc::new(Lessee::new(clock, changed.clone()));
    let (network, relay) =
        (Network::new(), Relay { uplink: uplink.clone(), health: health.clone() });
    let peer_address = (args.listen_address(), args.peer_port).into();
    let peers = Peers::new(network.clone(), relay, Some(member.certificate()), peer_address);
    let time_of_day = Arc::<TimeOfDay>::default();
    let (post, _closer) = Post::open(
        (data_dir.outbox(), args.outbox_size),
        (clock, time_of_day.clone()),
        board.clone(),
    )
    .await;
    let context = Arc::new(Context {
        clock,
        board: board.clone(),
        sandbox: sandbox.clone(),
        network,
        peers: peers.clone(),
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
        lookout: Lookout::default(),
        time_of_day,
        post: post.clone(),
        devices,
        changed: changed.clone(),
    });

    let inbox = Arc::new(Inbox::new(ledger.assignment.clone()));
    let (sites, new_sites) = watch::channel(ledger.site.clone());
    let (deliveries, new_deliveries) = watch::channel(None);
    let intake = intake::run(uplink.clone(), ledger.documents.clone(), inbox.clone(), deliveries);
    uplink.trust(member.credentials.cluster.signing_key);
    let sources = (uplink.clone(), peers.clone());
    let images = Images::new(data_dir.images(), args, sandbox, sources, changed);
    let (lending, watching) = (images.workshop.clone().lend(), context.clone());
    let carrier = Arc::new(Carrier {
        args: args.clone(),
        run: hello.run,
        inbox: inbox.clone(),
        sites: sites.clone(),
        workshop: images.workshop.clone(),
        board: board.clone(),
        health: health.clone(),
    });
    let (host, dispatch) = (Arc::new(Host::new(args.clone())), Arc::<Dispatch>::default());
    let parts = (images.workshop.clone(), board.clone(), dispatch.clone());
    let upgrader = Upgrader::new(data_dir.root(), args.launch.as_ref(), parts).await;
    let queries = Queries {
        host: host.clone(),
        roster: context.roster.clone(),
        board: board.clone(),
        health: health.clone(),
        post: post.clone(),
        last_sample: Arc::default(),
    };
    let tunnels = Tunnels { context: context.clone(), host };
    let cached = ledger.assignment.as_ref().map_or(0, |assignment| assignment.content.pods.len());
    tracing::info!("started; pods in the cache: {cached}");
    tracing::info!("last stop: {}", last_stop.message.escape_debug());

    let ingress = ingress::serve(args, context.network.clone(), sites.subscribe());
    let metrics = metrics::serve(args, queries.clone());
    let node = Node::start(context, cache, ledger, images, inbox.clone()).await;
    crate::systemd::ready();
    let _vitals =
        Task::spawn(crate::vitals::watch(board.clone(), clock, args.data_dir.clone()).await);
    let _peer_port = Task::spawn(peers.open_port());
    let renewals = lessee.clone().renew(uplink.clone());
    let metered = args.metered.map(|interval| seconds(interval.into()));
    let (wishes, new_wishes) = mpsc::channel(1);
    let (name, is_metered) = (member.name.clone(), metered.is_some());
    desk.joined.get_or_init(|| Joined {
        name,
        last_stop,
        is_metered,
        queries: queries.clone(),
        wishes,
        carrier,
    });
    let link = Link {
        clock,
        member,
        hello,
        metered,
        health,
        board,
        uplink,
        queries,
        tunnels,
        lessee,
        inbox,
        sites,
        cable: args.cable.clone(),
        dispatch,
    };
    // None of these ends but by a panic, and an agent that lacked one would only seem to work.
    let tasks = [
        Task::spawn(intake),
        Task::spawn(renewals),
        Task::spawn(post.run()),
        Task::spawn(lending),
        Task::spawn(async move { watching.lookout.run(&watching.peers, &watching.changed).await }),
        Task::spawn(link.run()),
        Task::spawn(ingress),
        Task::spawn(metrics),
        Task::spawn(upgrader.run(args.launch.clone())),
    ];
    let tasks = futures::future::join_all(tasks.map(Task::join));
    tokio::join!(node.run(new_deliveries, new_sites, new_wishes), tasks);
    Ok(())
}
