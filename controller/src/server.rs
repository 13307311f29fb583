//! Starts a controller: its keys, store, broker, gateway and HTTPS door.

mod config;
mod standby;

use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use skerry_io::{BrokerUrl, Connection, Dial, LinkError, Login, anchors_from_pem};
use skerry_objects::Status;
use skerry_protocol::enrol::{BrokerAccess, Trust};
use skerry_protocol::{Digest, Route, Topics, capability};
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

pub use self::config::{Config, OutsideBroker, REPLACE_AFTER};
use crate::access::Logins;
use crate::addresses::Addresses;
use crate::api::{Api, Pace};
use crate::audit::{Audit, Origin};
use crate::authority::Authority;
use crate::backup::{self, Backups, NodePreview};
use crate::data_dir::{DataDir, at};
use crate::directory::Directory;
use crate::effects::Effects;
use crate::engine::{self, Engine};
use crate::error::StartError;
use crate::gateway::{self, GatewayHandle};
use crate::images::{Parcels, Registries, Signers};
use crate::trust::Desk;
use crate::{broker, https};

/// Packets that may wait for the broker: an assignment and a site for every node of a large fleet.
const SEND_QUEUE: usize = 32_768;
const IN_FLIGHT: u16 = 1024;
const KEEP_ALIVE: Duration = Duration::from_secs(25);
const CONNECT_WITHIN: Duration = Duration::from_secs(10);
/// The first broker of a list may have died with the last leader.
const TAKE_OVER_WITHIN: Duration = Duration::from_secs(4);

pub struct Controller {
    admin_conf: PathBuf,
    broker_url: BrokerUrl,
    listening_on: Option<SocketAddr>,
    api_url: String,
    api_address: SocketAddr,
    pub(crate) api: Api,
    /// Closes when the core's thread ends.
    thread_ended: oneshot::Receiver<()>,
    tasks: JoinSet<()>,
}

/// How each party reaches the broker.
struct Reach {
    controller: BrokerUrl,
    users: BrokerUrl,
    devices: BrokerUrl,
    trust: Trust,
    /// Where the embedded broker is bound.
    bound: Option<SocketAddr>,
}

/// The HTTPS door, bound but not yet served.
struct Doorway {
    listener: TcpListener,
    bound: SocketAddr,
    tls: TlsAcceptor,
    url: String,
}

impl Controller {
    /// With a shared store, it resolves once this controller leads.
    pub async fn start(config: Config) -> Result<Self, StartError> {
        let dir = &config.data_dir;
        let signers = Signers::read(&config.image_keys)?;
        let mut data = DataDir::create(dir)?;
        if let Some(store) = &config.store {
            // A standby that is set up wrongly says so now.
            config.outside_broker.as_ref().map(outside_reach).transpose()?;
            data = standby::wait(data, store.clone(), config.secrets_key.clone()).await?;
        }
        data.check()?;
        let keys_error = |source| StartError::Keys { path: data.keys.clone(), source };
        let authority =
            Arc::new(Authority::open(&data.keys, !data.has_been_used()).map_err(keys_error)?);
        let certificate = authority.controller_certificate().map_err(keys_error)?;

        let (directory, (gateway, gateway_commands), (engine, commands)) =
            (Directory::default(), GatewayHandle::new(), Engine::new());
        let images = data.images.clone();
        let (blobs, agents, term) = (data.open_images()?, data.open_agents()?, data.term.clone());
        let effects = Effects {
            runtime: tokio::runtime::Handle::current(),
            engine: engine.clone(),
            gateway: gateway.clone(),
            directory: directory.clone(),
            blobs: blobs.clone(),
            parcels: Parcels::open(
                images.join("parcels"),
                [blobs.clone(), agents.clone()],
                authority.clone(),
                gateway.clone(),
                config.compiler.clone(),
            )
            .map_err(at(&images))?,
            registries: Arc::new(Registries::new(
                blobs.clone(),
                config.insecure_registries.clone(),
                signers.clone(),
            )),
        };
        let compiles = config.compiler.iter().map(|_| capability::COMPILE);
        let capabilities =
            compiles.chain([capability::ORDERS, capability::CHARTER]).map(str::to_owned).collect();
        let thread = engine::Thread {
            commands,
            store: data.locate_store(config.secrets_key.as_deref()),
            signers: signers.clone(),
            authority: authority.clone(),
            capabilities,
            effects,
            replace_after: config.replace_after,
            relay: config.relay,
            started: Instant::now(),
        };

        // Bound before the store is opened, so that a taken port leaves nothing running.
        let topics = Topics::new(&authority.cluster.name);
        let rules = broker::Rules {
            topics: topics.clone(),
            directory: directory.clone(),
            controller: Digest::of(&certificate.der),
        };
        let mailboxes =
            broker::Mailboxes { path: data.mailboxes.clone(), max_bytes: config.mailbox_bytes };
        let (to_broker, visitors) = mpsc::channel(1);
        let (reach, embedded) = match &config.outside_broker {
            Some(outside) => (outside_reach(outside)?, None),
            None => {
                embedded_broker(&config, &authority, (rules, engine.clone(), mailboxes), visitors)
                    .await
                    .map(|(reach, serve)| (reach, Some(serve)))?
            }
        };
        let door = open_door(&config, &authority, &reach).await?;
        let (admin_conf, keys_file) = (data.admin_conf.clone(), data.keys.clone());
        let audit = Audit::new(&data.audit, config.audit_bytes);
        let thread_ended = start_thread(thread, data).await?;
        let access = |url: &BrokerUrl| BrokerAccess {
            url: url.expose().to_owned(),
            trust: reach.trust.clone(),
        };
        let is_plain = config.plain_on_loopback && door.bound.ip().is_loopback();
        let api = Api {
            logins: Logins::new(directory.clone()),
            engine,
            gateway,
            blobs,
            agents,
            signers,
            backups: Backups::new(authority.clone()),
            exports: Arc::new(tokio::sync::Semaphore::new(1)),
            audit,
            origin: Origin::Mqtt,
            pace: Arc::new(Pace::new(config.limits.requests_a_second)),
            trust: Arc::new(Desk {
                authority: authority.clone(),
                data_dir: dir.clone(),
                keys_file,
                term,
                devices: access(&reach.devices),
                users: access(&reach.users),
                server: door.url.clone(),
                dashboard: door.url.replacen("https", if is_plain { "http" } else { "https" }, 1),
                unadvertised: reach.bound.filter(|_| config.advertise.is_none()),
                changing: Default::default(),
            }),
        };
        let mut controller = Self {
            admin_conf,
            broker_url: reach.devices.clone(),
            listening_on: reach.bound,
            api_url: door.url,
            api_address: door.bound,
            api: api.clone(),
            thread_ended,
            tasks: JoinSet::new(),
        };
        controller.tasks.extend(embedded);

        let dial = Dial {
            broker: access(&reach.controller),
            detour: Default::default(),
            login: Login::Certificate(certificate),
            client_id: authority.client_id(),
            keep_alive: KEEP_ALIVE,
            timeout: if config.store.is_some() { TAKE_OVER_WITHIN } else { CONNECT_WITHIN },
            will_topic: topics.topic(&Route::Controller),
            subscriptions: vec![topics.all_up(), topics.all_apply()],
            queue: SEND_QUEUE,
            in_flight: IN_FLIGHT,
        };
        let outside = config.outside_broker.as_ref();
        let connection = match Connection::open(&dial).await {
            // It may only be starting more slowly than the controller.
            Err(LinkError::Unreachable(_)) if outside.is_some() => None,
            Err(source) => {
                return Err(StartError::Broker { url: reach.controller.to_string(), source });
            }
            Ok(connection) => Some(connection),
        };
        api.trust.write_admin_files()?;
        let to_broker = outside.is_none().then_some(to_broker);
        let behind = https::Door::new(api.clone(), directory.clone(), config.limits, to_broker);
        controller.tasks.spawn(https::serve(
            door.listener,
            https::Wrapping { tls: door.tls, is_optional: is_plain },
            behind,
        ));

        let options = gateway::Options {
            dial,
            url: reach.controller,
            connection,
            topics,
            directory,
            outside_broker: outside.is_some(),
            plain_apply: outside.is_none_or(|outside| outside.plain_apply),
        };
        controller.tasks.spawn(gateway::run(options, api, gateway_commands));
        Ok(controller)
    }

    pub fn admin_conf(&self) -> &Path {
        &self.admin_conf
    }

    /// As devices are told it.
    pub fn broker_url(&self) -> &BrokerUrl {
        &self.broker_url
    }

    /// `None` with an outside broker.
    pub fn listening_on(&self) -> Option<SocketAddr> {
        self.listening_on
    }

    /// The HTTPS door, as `admin.conf` names it.
    pub fn api_url(&self) -> &str {
        &self.api_url
    }

    /// Where the HTTPS door is bound.
    pub fn api_address(&self) -> SocketAddr {
        self.api_address
    }

    /// The store was restored from a backup, and the devices are sent nothing until it is resumed.
    pub async fn is_held(&self) -> bool {
        self.api.engine.read(|core, _| Ok(core.fleet.is_held())).await.unwrap_or(false)
    }

    /// What each node would do if it followed this store. Nodes have `wait` to connect.
    pub async fn preview(&self, wait: Duration) -> Result<Vec<NodePreview>, Status> {
        backup::preview(&self.api, wait).await
    }

    /// A probe that finishes when the core has taken a turn, and hangs while it is stuck.
    pub fn pulse(&self) -> impl AsyncFnMut() + use<> {
        let engine = self.api.engine.clone();
        async move || drop(engine.read(|_, _| Ok(())).await)
    }

    /// Resolves only if the controller dies, or no longer leads. Cancel-safe.
    pub async fn failed(&mut self) -> StartError {
        let over = self.api.trust.term.as_ref().map(|term| term.over.cancelled());
        tokio::select! {
            Some(()) = futures::future::OptionFuture::from(over) => {}
            _ = self.tasks.join_next() => {}
            () = self.api.engine.commands.closed() => {}
        }
        StartError::Stopped
    }

    /// Stops taking anything in, and leaves the broker up. Agents that are stopped after this neither
    /// lose their link nor count as silent.
    pub async fn stop_deciding(&self) {
        let _ = self.api.engine.commands.send(engine::Command::Stop).await;
        self.api.engine.commands.closed().await;
    }

    /// Closes the store cleanly. The gateway goes first, so that no node is marked NotReady for it.
    pub async fn stop(mut self) {
        self.tasks.shutdown().await;
        let _ = self.api.engine.commands.send(engine::Command::Stop).await;
        let _ = (&mut self.thread_ended).await;
        if let Some(term) = self.api.trust.term.clone() {
            let _ = tokio::task::spawn_blocking(move || term.resign()).await;
        }
    }
}

impl Drop for Controller {
    fn drop(&mut self) {
        let _ = self.api.engine.commands.try_send(engine::Command::Stop);
    }
}

/// The directory stays locked until the thread ends, which closes the channel.
async fn start_thread(
    thread: engine::Thread,
    data: DataDir,
) -> Result<oneshot::Receiver<()>, StartError> {
    let ((loaded, outcome), (ending, ended)) = (oneshot::channel(), oneshot::channel());
    let path = data.store_name.clone();
    let spawned = std::thread::Builder::new().name("core".into()).spawn(move || {
        thread.run(loaded);
        drop((data, ending));
    });
    spawned.map_err(|_| StartError::Stopped)?;
    let outcome = outcome.await.map_err(|_| StartError::Stopped)?;
    outcome.map(|()| ended).map_err(|source| StartError::Store { path, source })
}

async fn embedded_broker(
    config: &Config,
    authority: &Authority,
    rules: (broker::Rules, Engine, broker::Mailboxes),
    visitors: mpsc::Receiver<broker::Visitor>,
) -> Result<(Reach, impl Future<Output = ()> + use<>), StartError> {
    let listen_error = |source| StartError::Listen { address: config.mqtt_listen, source };
    let listener = TcpListener::bind(config.mqtt_listen).await.map_err(listen_error)?;
    let bound = listener.local_addr().map_err(listen_error)?;
    let addresses =
        Addresses::of(bound, config.advertise.as_deref()).map_err(StartError::Advertise)?;
    let reach = Reach {
        controller: addresses.local,
        users: addresses.users,
        devices: addresses.devices,
        trust: authority.broker_trust(),
        bound: Some(bound),
    };
    Ok((reach, broker::serve(listener, authority.broker_tls(addresses.names)?, rules, visitors)))
}

async fn open_door(
    config: &Config,
    authority: &Authority,
    reach: &Reach,
) -> Result<Doorway, StartError> {
    let listen_error = |source| StartError::ApiListen { address: config.api_listen, source };
    let listener = TcpListener::bind(config.api_listen).await.map_err(listen_error)?;
    let bound = listener.local_addr().map_err(listen_error)?;
    // The broker's name leads to the door only if the door listens where the broker does.
    let beside_broker = bound.ip().is_unspecified() || bound.ip() == config.mqtt_listen.ip();
    let shared = (config.advertise.is_some() && beside_broker).then_some(&reach.users.host);
    let advertise = config.api_advertise.as_ref().or(shared).map(String::as_str);
    let Addresses { users, names, .. } =
        Addresses::of(bound, advertise).map_err(StartError::ApiAdvertise)?;
    let url = format!("https://{}:{}", users.host, users.port);
    Ok(Doorway { listener, bound, tls: authority.door_tls(names)?, url })
}

fn outside_reach(outside: &OutsideBroker) -> Result<Reach, StartError> {
    let trust = match &outside.ca_file {
        Some(path) => Trust::Anchors(
            std::fs::read(path)
                .and_then(|pem| anchors_from_pem(&pem).map_err(io::Error::other))
                .map_err(at(path))?,
        ),
        None => Trust::System,
    };
    // The controller's password at the broker must not end up on every device.
    let devices = outside.url.to_string().parse().map_err(StartError::Advertise)?;
    Ok(Reach {
        controller: outside.url.clone(),
        users: outside.url.clone(),
        devices,
        trust,
        bound: None,
    })
}
