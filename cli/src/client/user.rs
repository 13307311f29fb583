//! `skerry user`.

use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;
use skerry_controller::{Kubeconfig, NewUser};
use skerry_io::{ApiClient, BrokerUrl, CallError, Credentials, LinkError};
use skerry_objects::{Kind, manifest};
use skerry_protocol::api::{Method, Request};
use skerry_protocol::keys::{SecretKey, TlsKey};
use skerry_protocol::{Identity, Rejection, UserName};

use crate::api::{Api, JSON, Query};
use crate::config::Options;
use crate::files::STDIN;
use crate::output::{complain, note, print, say};

/// The certificate comes in the controller's same turn, unless a large rollout fills that.
const CERTIFICATE_TRIES: u32 = 100;
const BETWEEN_TRIES: Duration = Duration::from_millis(200);
/// What follows the user's name, and where the config has the content.
const MQTT_FILES: [(&str, &str); 3] = [
    ("-ca.crt", "/clusters/0/cluster/certificate-authority-data"),
    (".crt", "/users/0/user/client-certificate-data"),
    (".key", "/users/0/user/client-key-data"),
];

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Make a user's keys, and write a config that both kubectl and skerry take
    Create(Args),
    /// End a user's access at once. For admin, the controller writes a new admin.conf
    Revoke { name: UserName },
}

#[derive(clap::Args)]
pub(crate) struct Args {
    name: UserName,
    /// A group that the user is in; may be repeated
    #[arg(short, long, value_name = "GROUP")]
    group: Vec<String>,
    /// The file to write, or - for standard output [default: NAME.conf]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Where the user reaches the HTTPS door, if not where this config does
    #[arg(long, value_name = "URL")]
    server: Option<String>,
    /// Where the user reaches the broker, if not where this config does
    #[arg(long, value_name = "URL")]
    broker: Option<String>,
    /// Also write NAME.crt, NAME.key and NAME-ca.crt, for an MQTT client such as Telegraf
    #[arg(long)]
    mqtt_files: bool,
}

pub(super) async fn run(command: Command, options: &Options) -> Result<()> {
    match command {
        Command::Create(args) => create(args, options).await,
        Command::Revoke { name } => revoke(name, options).await,
    }
}

async fn revoke(name: UserName, options: &Options) -> Result<()> {
    let (own, is_admin) = (options.load()?.1.credentials, name.as_str() == "admin");
    let delete = Request::new(Method::Delete, Kind::User.path(None, Some(name.as_str())));
    let request = if is_admin { super::keys::change("admin") } else { delete };
    if let Err(error) = Api::connect(options).await?.call(request).await {
        // Whoever revokes their own keys is cut off before the answer can come.
        let is_own = own.identity == Identity::User(name.clone());
        if !(is_own && error.is::<CallError>() && is_refused(&own).await) {
            return Err(error);
        }
    }
    say(format_args!("{}/{name} revoked", Kind::User.qualified()));
    if is_admin {
        note("The new admin.conf is in the controller's data directory.");
    }
    Ok(())
}

async fn is_refused(credentials: &Credentials) -> bool {
    matches!(
        ApiClient::connect(credentials).await,
        Err(CallError::Link(LinkError::Refused(_)) | CallError::Rejected(Rejection::UnknownKey))
    )
}

async fn create(args: Args, options: &Options) -> Result<()> {
    // Parsed here because clap would repeat a bad URL, password and all.
    let broker: Option<BrokerUrl> = args.broker.as_deref().map(str::parse).transpose()?;
    let is_https = args.server.as_ref().is_none_or(|url| url.starts_with("https://"));
    ensure!(is_https, "--server takes a URL such as https://fleet.example.com:6443");
    let file = args.output.unwrap_or_else(|| format!("{}.conf", args.name).into());
    ensure!(
        file == Path::new(STDIN) || !file.exists(),
        "{} exists; remove it, or name another file with -o",
        file.display()
    );
    let mqtt_files = MQTT_FILES.iter().filter(|_| args.mqtt_files);
    let mqtt_files =
        Vec::from_iter(mqtt_files.map(|(ending, field)| {
            (file.with_file_name(format!("{}{ending}", args.name)), *field)
        }));
    if let Some((taken, _)) = mqtt_files.iter().find(|(file, _)| file.exists()) {
        bail!("{} exists; remove it, or name another directory with -o", taken.display());
    }
    let mut user = NewUser {
        name: args.name,
        key: SecretKey::generate()?,
        tls_key: TlsKey::generate()?,
        certificate_pem: String::new(),
        namespace: options.explicit_namespace().map(str::to_owned),
        server: args.server,
        broker,
    };
    let object = json!({
        "metadata": { "name": user.name.as_str() },
        "spec": {
            "groups": args.group,
            "sessionKey": STANDARD.encode(user.key.public()?.0),
            "tlsKey": STANDARD.encode(user.tls_key.public()?),
        },
    });
    let api = Api::connect(options).await?;
    let create = Request::new(Method::Post, Kind::User.path(None, None));
    api.call(create.with_body(JSON, object.to_string())).await?;
    let query = Query::named(Kind::User, None, user.name.as_str());
    let delivered = async {
        user.certificate_pem = certificate(&api, &query).await?;
        let (_, config) = options.read(|own, context| Kubeconfig::for_user(own, context, &user))?;
        for (file, field) in &mqtt_files {
            let document =
                manifest::parse(config.as_bytes())?.pop().map(|it| it.value).unwrap_or_default();
            let data = document.pointer(field).and_then(|it| it.as_str());
            create_private(
                file,
                &STANDARD.decode(data.context("your config does not hold the cluster's CA")?)?,
            )?;
        }
        deliver(&file, &config, &user.name)
    };
    let outcome = delivered.await;
    if outcome.is_err() {
        // Its keys are lost, and it would only stand in the way of another try.
        mqtt_files.iter().for_each(|(file, _)| drop(std::fs::remove_file(file)));
        let _ = api.call(Request::new(Method::Delete, query.path())).await.inspect_err(complain);
    }
    outcome
}

async fn certificate(api: &Api, user: &Query) -> Result<String> {
    for _ in 0..CERTIFICATE_TRIES {
        if let Some(certificate) = api.get(user).await?["status"]["certificate"].as_str() {
            return Ok(certificate.to_owned());
        }
        tokio::time::sleep(BETWEEN_TRIES).await;
    }
    bail!("the controller has not issued the user's certificate; its log says why")
}

fn create_private(file: &Path, content: &[u8]) -> Result<()> {
    let created = std::fs::File::options().write(true).create_new(true).mode(0o600).open(file);
    let written = created.and_then(|mut it| it.write_all(content).and_then(|()| it.sync_all()));
    written.with_context(|| format!("cannot write {}", file.display()))
}

fn deliver(file: &Path, config: &str, name: &UserName) -> Result<()> {
    let broker: BrokerUrl =
        Kubeconfig::parse(config.as_bytes(), None)?.credentials.broker.url.parse()?;
    if file == Path::new(STDIN) {
        print(config)?;
    } else {
        create_private(file, config.as_bytes())?;
        say(format_args!(
            "{}/{name} created; its keys are in {}",
            Kind::User.qualified(),
            file.display()
        ));
    }
    let address = broker.host.trim_matches(['[', ']']).parse::<std::net::IpAddr>();
    if broker.host == "localhost" || address.is_ok_and(|address| address.is_loopback()) {
        note("The config works on this machine only. For another, pass --server and --broker.");
    }
    Ok(())
}
