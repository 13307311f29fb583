//! `skerry controller`.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use skerry_agent::systemd;
use skerry_controller::{Config, Controller, Limits, OutsideBroker, SharedStore};

use super::{API_PORT, config, program, shell_path, tell_if_held};
use crate::output::say;
use crate::signal::stop_signal;

/// Before a controller that has failed to lead tries again.
const OTHERS_FIRST: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where the cluster's objects, images, keys and admin.conf are kept
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    /// Where the embedded broker listens
    #[arg(long, value_name = "IP:PORT", default_value = "0.0.0.0:8883", conflicts_with = "broker")]
    mqtt_listen: SocketAddr,
    /// The address at which devices and users reach the embedded broker
    #[arg(long, value_name = "HOST[:PORT]", conflicts_with = "broker")]
    advertise: Option<String>,
    /// Where kubectl and other Kubernetes clients connect [default: port 6443 at the address of
    /// --mqtt-listen, or on loopback with --broker]
    #[arg(long, value_name = "IP:PORT")]
    api_listen: Option<SocketAddr>,
    /// The address at which they reach it [default: the host of --advertise]
    #[arg(long, value_name = "HOST[:PORT]")]
    api_advertise: Option<String>,
    /// Use this broker instead of the embedded one: mqtts://[USER:PASSWORD@]HOST[:PORT]
    #[arg(long, value_name = "URL")]
    broker: Option<String>,
    /// The CA of that broker's certificate, as PEM [default: the system's]
    #[arg(long, value_name = "FILE", requires = "broker")]
    broker_ca: Option<PathBuf>,
    /// Share this PostgreSQL database with other controllers: postgres://USER:PASSWORD@HOST/DATABASE
    #[arg(long, value_name = "URL", requires = "broker")]
    store: Option<String>,
    /// The CA of that database's certificate, as PEM [default: the system's]
    #[arg(long, value_name = "FILE", requires = "store")]
    store_ca: Option<PathBuf>,
    /// Apply plain manifests published to that broker. Whoever may publish there then controls the fleet
    #[arg(long, requires = "broker")]
    allow_plain_apply: bool,
    /// Pull images from this registry over plain HTTP; may be repeated
    #[arg(long = "insecure-registry", value_name = "HOST[:PORT]")]
    insecure_registries: Vec<String>,
    /// How long after a node is NotReady its Deployments' pods get replacements [default: 30s]
    #[arg(long, value_name = "TIME", value_parser = crate::client::duration)]
    replace_after: Option<Duration>,
    /// Carry no traffic between pods, so that none of it spends mobile data
    #[arg(long)]
    no_relay: bool,
    /// Where the key that encrypts Secrets is kept; the first start makes it [default: DIR/secrets.key]
    #[arg(long, value_name = "FILE")]
    secrets_key: Option<PathBuf>,
    /// Start only images that this cosign public key has signed; repeat it to accept any of several
    #[arg(long = "image-key", value_name = "FILE")]
    image_keys: Vec<PathBuf>,
    /// The most that the audit log takes on disk [default: 32]
    #[arg(long, value_name = "MIB", value_parser = clap::value_parser!(u32).range(1..))]
    audit_size: Option<u32>,
    /// The most that the embedded broker keeps of pods' messages for one consumer that is away [default: 64]
    #[arg(long, value_name = "MIB", value_parser = clap::value_parser!(u32).range(1..))]
    mailbox_size: Option<u32>,
    /// Requests a second that one user or service account may make; ten seconds' worth may come at once
    #[arg(long, value_name = "NUMBER", value_parser = clap::value_parser!(u32).range(1..))]
    #[arg(default_value_t = Limits::default().requests_a_second)]
    api_rate: u32,
}

impl Args {
    pub(super) fn config(self) -> Result<Config> {
        // Parsed here because clap would repeat a bad URL, password and all.
        let outside_broker = self.broker.as_deref().map(str::parse).transpose()?.map(|url| {
            OutsideBroker { url, ca_file: self.broker_ca, plain_apply: self.allow_plain_apply }
        });
        // Whoever chose an outside broker expects this machine to take no connections from afar.
        let near =
            if self.broker.is_some() { Ipv4Addr::LOCALHOST.into() } else { self.mqtt_listen.ip() };
        let usual = config(self.data_dir, self.mqtt_listen);
        Ok(Config {
            store: self
                .store
                .as_deref()
                .map(str::parse)
                .transpose()?
                .map(|url| SharedStore { url, ca_file: self.store_ca }),
            advertise: self.advertise,
            api_listen: self.api_listen.unwrap_or((near, API_PORT).into()),
            api_advertise: self.api_advertise,
            outside_broker,
            insecure_registries: self.insecure_registries,
            replace_after: self.replace_after.unwrap_or(skerry_controller::REPLACE_AFTER),
            relay: !self.no_relay,
            secrets_key: self.secrets_key,
            image_keys: self.image_keys,
            audit_bytes: self.audit_size.map_or(usual.audit_bytes, |mib| u64::from(mib) << 20),
            mailbox_bytes: self
                .mailbox_size
                .map_or(usual.mailbox_bytes, |mib| u64::from(mib) << 20),
            limits: Limits { requests_a_second: self.api_rate, ..usual.limits },
            ..usual
        })
    }
}

pub(crate) async fn run(args: Args) -> Result<()> {
    skerry_agent::init_logging();
    let stop = stop_signal()?;
    tokio::pin!(stop);
    let config = args.config()?;
    let is_shared = config.store.is_some();
    // To stand by is to be well.
    if is_shared {
        systemd::ready();
    }
    loop {
        let started = tokio::select! {
            started = Controller::start(config.clone()) => started,
            never = systemd::feed_watchdog(async || {}), if is_shared => never,
            () = &mut stop => return Ok(()),
        };
        match started {
            Err(error) if is_shared && error.may_pass() => {
                tracing::error!("{:#}", anyhow::Error::from(error))
            }
            Err(error) => return Err(error.into()),
            Ok(mut controller) => {
                greet(&controller, &config).await;
                systemd::ready();
                let pulse = controller.pulse();
                let failure = tokio::select! {
                    error = controller.failed() => Some(error),
                    never = systemd::feed_watchdog(pulse) => never,
                    () = &mut stop => None,
                };
                match failure {
                    Some(error) if !is_shared => return Err(error.into()),
                    Some(_) => tracing::warn!("this controller no longer leads"),
                    None => {}
                }
                controller.stop().await;
                if failure.is_none() {
                    return Ok(());
                }
            }
        }
        tokio::time::sleep(OTHERS_FIRST).await;
    }
}

async fn greet(controller: &Controller, config: &Config) {
    let (url, program) = (controller.broker_url(), program());
    let admin_conf = shell_path(controller.admin_conf());
    if let Some(address) = controller.listening_on() {
        say(format_args!("The controller is listening on {address}. Devices reach it at {url}"));
    } else {
        say(format_args!("The controller is running, with the broker at {url}"));
    }
    say(format_args!("kubectl reaches it at {}", controller.api_url()));
    say(format_args!(
        "Its admin.conf, which gives full control of the cluster, is {admin_conf}\n\n\
         To add a device:\n  \
         export SKERRY_CONFIG={admin_conf}\n  \
         {program} token create\n  \
         skerry-agent run --data-dir DIR --join TOKEN    # on the device\n"
    ));
    tell_if_held(controller, config.place()).await;
}
