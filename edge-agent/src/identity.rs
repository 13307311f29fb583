//! Who the device is. It lives in two files of its own, so that it outlasts damage to any one file.

use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use skerry_io::{BrokerUrl, ClientCertificate, Credentials, Login};
use skerry_protocol::enrol::{BrokerAccess, Cluster, JoinToken};
use skerry_protocol::keys::{SecretKey, TlsKey};
use skerry_protocol::{Identity, NodeName};

use crate::clock::Clock;
use crate::data_dir::DataDir;
use crate::join::Patience;
use crate::link::Health;
use crate::sealed_file::{self, Stored};
use crate::task::blocking;
use crate::{AgentError, RunArgs, join, machine, settings, systemd};

/// What images of operating systems call a board until someone names it.
const STOCK_HOST_NAMES: [&str; 6] =
    ["raspberrypi", "debian", "dietpi", "ubuntu", "localhost", "localhost.localdomain"];

#[derive(Clone, Serialize, Deserialize)]
struct IdentityFile {
    keys: Keys,
    /// `None` until a controller has registered the keys.
    membership: Option<Membership>,
}

impl Stored for IdentityFile {
    const HEADER: &'static str = "skerry identity 1\n";
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Keys {
    pub(crate) session: SecretKey,
    pub(crate) tls: TlsKey,
}

#[derive(Clone, Serialize, Deserialize)]
struct Membership {
    name: NodeName,
    cluster: Cluster,
    broker: BrokerAccess,
    certificate: Vec<u8>,
}

/// A device that has joined.
pub(crate) struct Member {
    pub(crate) name: NodeName,
    pub(crate) credentials: Credentials,
}

/// Reads the identity, or joins to get one. Only the latter touches the network.
pub(crate) async fn establish(
    path: PathBuf,
    args: &RunArgs,
    health: &Health,
) -> Result<Member, AgentError> {
    let patience = if systemd::is_watching() { Patience::Endless } else { Patience::UntilRefused };
    establish_with(path, args, health, patience).await
}

/// `skerry-agent join`: makes one try, and returns what to tell the person who asked.
pub async fn join_once(args: &RunArgs) -> Result<String, AgentError> {
    let (data_dir, health) = (DataDir::open(&args.data_dir)?, Health::new(Clock::start()));
    if let Some(IdentityFile { membership: Some(known), .. }) = load(&data_dir.identity()).await? {
        return match token(args) {
            Ok(token) if token.cluster != known.cluster => Err(AgentError::OtherCluster),
            Ok(_) | Err(AgentError::NotJoined) => {
                Ok(format!("This device has already joined, as {}.", known.name))
            }
            Err(error) => Err(error),
        };
    }
    let member = establish_with(data_dir.identity(), args, &health, Patience::OneTry).await?;
    Ok(format!("This device has joined as {}.", member.name))
}

async fn establish_with(
    path: PathBuf,
    args: &RunArgs,
    health: &Health,
    patience: Patience,
) -> Result<Member, AgentError> {
    let (keys, membership) = match load(&path).await? {
        Some(IdentityFile { keys, membership: Some(membership) }) => {
            warn_of_ignored(args, &membership);
            (keys, membership)
        }
        unjoined => {
            let (token, name) = (token(args)?, name(args)?);
            let keys = match unjoined {
                Some(file) => file.keys,
                None => Keys { session: SecretKey::generate()?, tls: TlsKey::generate()? },
            };
            // If the answer is lost to a power cut, the same keys can ask for the name again.
            save(&path, IdentityFile { keys: keys.clone(), membership: None }).await?;
            // The rest of the boot must not wait for a network.
            systemd::ready();
            let certificate = join::join(&token, &name, &keys, health, patience).await?;
            let JoinToken { cluster, broker, .. } = token;
            let membership = Membership { name, cluster, broker, certificate };
            save(&path, IdentityFile { keys: keys.clone(), membership: Some(membership.clone()) })
                .await?;
            tracing::info!("joined the cluster {} as {}", membership.cluster.name, membership.name);
            (keys, membership)
        }
    };
    member(args, keys, membership)
}

/// The member that the device is, if it has joined. This writes nothing.
pub(crate) fn peek(path: &Path, args: &RunArgs) -> Result<Option<Member>, AgentError> {
    let [first, second] = copies(path).map(|path| sealed_file::read::<IdentityFile>(&path));
    let file = match (first, second) {
        (Ok(Some(file)), _) | (_, Ok(Some(file))) => file,
        (Ok(None), Ok(None)) => return Ok(None),
        (Err(error), _) | (_, Err(error)) => {
            return Err(AgentError::Identity(path.to_owned(), error.to_string()));
        }
    };
    file.membership.map(|membership| member(args, file.keys, membership)).transpose()
}

/// The token that the settings give, by way of the broker that they name.
pub(crate) fn token(args: &RunArgs) -> Result<JoinToken, AgentError> {
    let given = args.join.as_ref().filter(|text| !text.trim().is_empty());
    let token: JoinToken = match (given, &args.join_file) {
        (Some(text), _) => text.parse()?,
        (None, Some(file)) if file.try_exists().unwrap_or(true) => {
            let bad = |why: &dyn ToString| AgentError::TokenFile(file.clone(), why.to_string());
            let text = settings::read_text(file).map_err(|error| bad(&error))?;
            text.parse().map_err(|_| bad(&"it is cut short, mistyped or no token at all"))?
        }
        (None, _) => return Err(AgentError::NotJoined),
    };
    Ok(JoinToken { broker: through(args, token.broker)?, ..token })
}

/// The name that every copy of this card would ask for, unless each has its own.
pub(crate) fn shared_name(args: &RunArgs) -> Option<NodeName> {
    let on_board = |serial| node_name(&machine::host_name(), Some(serial)).ok();
    args.name.clone().or_else(|| on_board("1").filter(|name| Some(name) == on_board("2").as_ref()))
}

/// The name under which the device would join.
pub(crate) fn name(args: &RunArgs) -> Result<NodeName, AgentError> {
    let own = || node_name(&machine::host_name(), machine::serial_number().as_deref());
    args.name.clone().map_or_else(own, Ok)
}

fn through(args: &RunArgs, broker: BrokerAccess) -> Result<BrokerAccess, AgentError> {
    let Some(url) = &args.broker else { return Ok(broker) };
    Ok(BrokerAccess { url: url.parse::<BrokerUrl>()?.expose().to_owned(), ..broker })
}

fn member(args: &RunArgs, keys: Keys, membership: Membership) -> Result<Member, AgentError> {
    let Membership { name, cluster, broker, certificate } = membership;
    let credentials = Credentials {
        cluster,
        broker: through(args, broker)?,
        identity: Identity::Node(name.clone()),
        key: keys.session,
        login: Login::Certificate(ClientCertificate { der: certificate, key: keys.tls }),
    };
    Ok(Member { name, credentials })
}

fn warn_of_ignored(args: &RunArgs, membership: &Membership) {
    if args.name.as_ref().is_some_and(|name| *name != membership.name) {
        tracing::warn!("--name is ignored: this device joined as {}", membership.name);
    }
    if token(args).is_ok_and(|token| token.cluster != membership.cluster) {
        tracing::warn!(
            "--join is ignored: this device belongs to another cluster; \
             to move it, stop it and run `skerry-agent reset`"
        );
    }
}

async fn load(path: &Path) -> Result<Option<IdentityFile>, AgentError> {
    let path = path.to_owned();
    blocking(move || read(&path).map_err(|error| AgentError::Identity(path, error.to_string())))
        .await
}

fn copies(path: &Path) -> [PathBuf; 2] {
    [path.to_owned(), path.with_extension("copy")]
}

/// The first copy that is whole, which is never the older. It mends the other.
fn read(path: &Path) -> io::Result<Option<IdentityFile>> {
    let [first, second] = copies(path);
    let (file, other) = match sealed_file::read(&first) {
        Ok(Some(file)) => (file, second),
        Err(error) if error.kind() == io::ErrorKind::Unsupported => return Err(error),
        lost => match sealed_file::read(&second) {
            Ok(Some(file)) => {
                tracing::warn!("{first:?} is damaged or missing, and is restored from its copy");
                (file, first)
            }
            also_lost => return lost.and(also_lost),
        },
    };
    if let Err(error) = sealed_file::write(&other, &file) {
        tracing::warn!("cannot write {other:?}: {error}; the next start tries again");
    }
    Ok(Some(file))
}

async fn save(path: &Path, file: IdentityFile) -> Result<(), AgentError> {
    let (dir, path) = (path.parent().unwrap_or(path).to_owned(), path.to_owned());
    let write = move || copies(&path).iter().try_for_each(|path| sealed_file::write(path, &file));
    blocking(write).await.map_err(|error| AgentError::DataDir(dir, error))
}

/// The host name, with what a node's name cannot hold turned into dashes. Every card made from one
/// image has the same stock name, so there the serial number tells them apart.
fn node_name(host: &str, serial: Option<&str>) -> Result<NodeName, AgentError> {
    let plain = host.to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "-");
    let first_label = plain.split('.').next().unwrap_or_default();
    let name = match serial.filter(|_| STOCK_HOST_NAMES.contains(&plain.as_str())) {
        Some(serial) => format!("{first_label}-{serial}").parse(),
        None => plain.parse().or_else(|_| first_label.trim_matches('-').parse()),
    };
    name.map_err(|_| AgentError::HostName(host.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data_dir::DataDir;
    use crate::fixtures::{wreck, wrecks};

    #[test]
    fn host_names_become_node_names() {
        for (host, name) in [("Pi_4", "pi-4"), ("a.example.com", "a.example.com"), ("_x_.lan", "x")]
        {
            assert_eq!(node_name(host, Some("a1")).unwrap().as_str(), name);
        }
        assert_eq!(node_name("raspberrypi", Some("a1")).unwrap().as_str(), "raspberrypi-a1");
        assert_eq!(node_name("raspberrypi", None).unwrap().as_str(), "raspberrypi");
        assert!(node_name("", None).is_err());
    }

    #[tokio::test]
    async fn either_copy_mends_the_other_and_no_leftover_counts() {
        let dir = tempfile::tempdir().unwrap();
        let (path, leftover) = (dir.path().join("identity"), dir.path().join(".tmpAbC123"));
        let keys =
            Keys { session: SecretKey::generate().unwrap(), tls: TlsKey::generate().unwrap() };
        save(&path, IdentityFile { keys, membership: None }).await.unwrap();
        let good = std::fs::read(&path).unwrap();
        for (victim, bad) in
            copies(&path).iter().flat_map(|it| wrecks(&good).map(move |bad| (it, bad)))
        {
            wreck(victim, bad.as_deref());
            wreck(&leftover, bad.as_deref());
            drop(DataDir::open(dir.path()).unwrap());
            assert!(sealed_file::seal(&read(&path).unwrap().unwrap()) == good);
            assert!(std::fs::read(victim).unwrap() == good && !leftover.exists());
        }
        for states in [[Some(&good[1..]); 2], [None, Some(&good[1..])], [Some(&good[1..]), None]] {
            copies(&path).iter().zip(states).for_each(|(path, state)| wreck(path, state));
            assert!(read(&path).is_err(), "damage must not look like a device that never joined");
        }
    }

    #[tokio::test]
    async fn a_missing_or_bad_token_is_refused_before_anything_is_written() {
        let dir = tempfile::tempdir().unwrap();
        let (path, mut args) = (dir.path().join("identity"), RunArgs::new(dir.path()));
        let health = Health::new(crate::clock::Clock::start());
        assert!(matches!(
            establish(path.clone(), &args, &health).await,
            Err(AgentError::NotJoined)
        ));
        args.join = Some("skerry-AAAA".into());
        assert!(matches!(establish(path.clone(), &args, &health).await, Err(AgentError::Token(_))));
        assert!(!path.exists());
    }
}
