//! Who the device is, and how it comes to be someone.

pub(crate) mod brokers;
mod file;
pub(crate) mod join;
mod member;

use std::path::{Path, PathBuf};

use skerry_io::BrokerUrl;
use skerry_protocol::NodeName;
use skerry_protocol::enrol::{BrokerAccess, JoinToken};

pub(crate) use self::file::Keys;
use self::file::{IdentityFile, Membership, Rotations, load, save};
pub(crate) use self::member::Member;
use crate::clock::Clock;
use crate::data_dir::DataDir;
use crate::identity::join::{Applicant, Patience};
use crate::link::Health;
use crate::{AgentError, RunArgs, machine, settings, systemd};

/// What images of operating systems call a board until someone names it.
const STOCK_HOST_NAMES: [&str; 6] =
    ["raspberrypi", "debian", "dietpi", "ubuntu", "localhost", "localhost.localdomain"];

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
    let path = data_dir.identity();
    if let Some(known) = member(&path, args, load(&path).await?)? {
        return match token(args) {
            Ok(token) if !known.belongs_to(&token.cluster) => Err(AgentError::OtherCluster),
            Ok(_) | Err(AgentError::NotJoined) => {
                Ok(format!("This device has already joined, as {}.", known.name))
            }
            Err(error) => Err(error),
        };
    }
    let member = establish_with(path, args, &health, Patience::OneTry).await?;
    Ok(format!("This device has joined as {}.", member.name))
}

async fn establish_with(
    path: PathBuf,
    args: &RunArgs,
    health: &Health,
    patience: Patience,
) -> Result<Member, AgentError> {
    let stored = load(&path).await?;
    if let Some(member) = member(&path, args, stored.clone())? {
        warn_of_ignored(args, &member);
        return Ok(member);
    }
    let (token, name) = (token(args)?, name(args)?);
    let keys = stored.map_or_else(Keys::generate, |file| Ok(file.keys))?;
    let file = IdentityFile { keys, membership: None, rotations: Rotations::default() };
    // If the answer is lost to a power cut, the same keys can ask for the name again.
    save(&path, file.clone()).await?;
    // The rest of the boot must not wait for a network.
    systemd::ready();
    let applicant = Applicant { token: &token, name, keys: &file.keys, args };
    let (name, certificate) = join::join(applicant, health, patience).await?;
    let JoinToken { cluster, broker, .. } = token;
    let membership = Membership { name, cluster, broker, certificate };
    // They would be those of an identity that was deleted by hand.
    brokers::copies(&path).iter().for_each(|path| crate::data_dir::remove(path));
    save(&path, IdentityFile { membership: Some(membership.clone()), ..file.clone() }).await?;
    tracing::info!("joined the cluster {} as {}", membership.cluster.name, membership.name);
    Member::new(&path, (file.keys, membership, file.rotations), args)
}

/// The member that the device is, if it has joined. This writes nothing.
pub(crate) fn peek(path: &Path, args: &RunArgs) -> Result<Option<Member>, AgentError> {
    member(path, args, file::peek(path)?)
}

/// Whether an agent of this release would start from it as a member.
pub(crate) fn is_readable(path: &Path) -> bool {
    file::read(path).is_ok_and(|file| file.is_some_and(|it| it.membership.is_some()))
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
    let own = || node_name(&machine::host_name(), args.serial().as_deref());
    args.name.clone().map_or_else(own, Ok)
}

fn through(args: &RunArgs, broker: BrokerAccess) -> Result<BrokerAccess, AgentError> {
    let Some(url) = &args.broker else { return Ok(broker) };
    Ok(BrokerAccess { url: url.parse::<BrokerUrl>()?.expose().to_owned(), ..broker })
}

fn member(
    path: &Path,
    args: &RunArgs,
    file: Option<IdentityFile>,
) -> Result<Option<Member>, AgentError> {
    let Some(IdentityFile { keys, membership: Some(membership), rotations }) = file else {
        return Ok(None);
    };
    Member::new(path, (keys, membership, rotations), args).map(Some)
}

fn warn_of_ignored(args: &RunArgs, member: &Member) {
    if args.name.as_ref().is_some_and(|name| *name != member.name) {
        tracing::warn!("--name is ignored: this device joined as {}", member.name);
    }
    if token(args).is_ok_and(|token| !member.belongs_to(&token.cluster)) {
        tracing::warn!(
            "--join is ignored: this device belongs to another cluster; \
             to move it, stop it and run `skerry-agent reset`"
        );
    }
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
