//! Rotating the cluster's keys, and replacing the administrator's.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use skerry_io::files;
use skerry_objects::Status;
use skerry_protocol::Identity;

use super::standing::{Access, Standing};
use super::tokens::Terms;
use super::{Desk, Record, internal};
use crate::api::Api;
use crate::authority::{Authority, AuthorityError, Change, MAX_GENERATIONS};
use crate::data_dir::{KEYS, at};
use crate::error::StartError;
use crate::gateway::Command;
use crate::json::Json;
use crate::state::State;
use crate::{access, directory, kubeconfig};

/// In a refusal. `skerry keys status` lists them all.
const NAMES_SHOWN: usize = 20;

impl Desk {
    fn change_keys(&self, change: Change) -> Result<(), AuthorityError> {
        let Some(term) = &self.term else { return self.authority.change(&self.keys_file, change) };
        // The database may have taken them all the same, so whoever leads next must read them anew.
        let save = |file: &[u8]| {
            term.put_file(KEYS, file).inspect_err(|_| term.resign()).map_err(std::io::Error::other)
        };
        self.authority.change_by(save, change)
    }

    /// Written at each start, so that they follow the flags. The PEM files are for other MQTT clients.
    pub(crate) fn write_admin_files(&self) -> Result<(), StartError> {
        let admin = self.authority.admin();
        for (name, text) in [
            ("ca.crt", self.authority.ca_pem()),
            ("admin.crt", admin.certificate_pem),
            ("admin.key", admin.tls_key_pem),
            ("admin.conf", kubeconfig::write(&self.authority, &self.users, &self.server)),
        ] {
            let path = self.data_dir.join(name);
            files::write_private(&path, text.as_bytes()).map_err(at(&path))?;
        }
        Ok(())
    }
}

pub(super) fn register_admin(state: &mut State, authority: &Authority) -> Result<(), Status> {
    let admin = authority.admin();
    directory::register(state, Identity::User(admin.name), admin.credential)
}

/// The key file is the record. All that follows from it is also done at a start, so a crash between
/// the steps loses nothing.
pub(super) async fn change(api: &Api, change: Change) -> Result<Value, Status> {
    let api = api.clone();
    // A task of its own, since the change may end the connection that asked for it.
    let steps = tokio::spawn(async move {
        let (desk, _alone) = (api.trust.clone(), api.trust.changing.lock().await);
        let files = tokio::task::spawn_blocking(move || {
            desk.change_keys(change).map(|()| desk.write_admin_files())
        });
        let files = files.await.map_err(internal)?.map_err(|error| match error {
            AuthorityError::TooMany => Status::new(409, "Conflict", error.to_string()),
            _ => internal(format!("the keys are as they were: {error}")),
        })?;
        tracing::info!(?change, "the cluster's keys have changed");
        api.gateway.submit(Command::CloseRetired).await;
        let followed = api.engine.write(|core| {
            register_admin(&mut core.state, &core.authority)?;
            access::follow_keys(&mut core.state);
            core.fleet.announce_keys(&mut core.state)
        });
        followed.await.and(files.map_err(internal)).map_err(|why| {
            internal(format!("the keys have changed, but restart the controller to finish: {why}"))
        })?;
        Ok(json!({ "generation": api.trust.authority.generation() }))
    });
    steps.await.map_err(internal)?
}

/// The newest generation that a backup holds.
#[derive(Serialize, Deserialize)]
struct BackedUp {
    generation: u32,
}

impl Record for BackedUp {
    const ROWS: &'static str = "_keys/backup";
}

pub(crate) fn note_backup(state: &mut State, generation: u32) -> Result<(), Status> {
    if generation == 1 { Ok(()) } else { BackedUp { generation }.write(&mut state.store, "") }
}

/// A sentence that ends in the names, if there are any.
fn naming<'a>(what: &str, names: impl Iterator<Item = &'a Value>) -> Option<String> {
    let names = Vec::from_iter(names.map(Json::text));
    let shown = names[..names.len().min(NAMES_SHOWN)].join(", ");
    (!names.is_empty()).then(|| format!("{what}: {shown} ({} in all)", names.len()))
}

fn unless_forced(force: bool, reasons: impl Iterator<Item = String>) -> Result<(), Status> {
    let reasons = Vec::from_iter(reasons.filter(|_| !force)).join(". ");
    if reasons.is_empty() {
        return Ok(());
    }
    Err(Status::new(409, "Conflict", format!("{reasons}. See to that first, or add --force")))
}

pub(super) async fn rotate(api: &Api, force: bool) -> Result<Value, Status> {
    let status = status(api).await?;
    let dropped = &status["generations"][MAX_GENERATIONS - 1]["number"];
    let lost = status["nodes"].items().iter().filter(|node| node["generation"] == *dropped);
    let what = "These nodes know only the oldest keys, which would go, and would have to join anew";
    unless_forced(force, naming(what, lost.map(|node| &node["name"])).into_iter())?;
    change(api, Change::Rotate).await
}

pub(super) async fn retire(api: &Api, force: bool) -> Result<Value, Status> {
    let status = status(api).await?;
    let stuck = status["nodes"].items().iter().filter(|node| node["state"] == "CannotRotate");
    let reasons = [
        naming(
            "The agents of these nodes would be locked out until they are upgraded",
            stuck.map(|node| &node["name"]),
        ),
        naming(
            "These tokens would end, also on cards that wait on a shelf",
            status["tokens"].items().iter(),
        ),
        (status["backedUp"] != true).then(|| {
            "No device could follow a restore, since no `skerry backup` holds the newest keys"
                .into()
        }),
    ];
    unless_forced(force, reasons.into_iter().flatten())?;
    change(api, Change::Retire).await?;
    Ok(status)
}

/// The generations, and the nodes and tokens that are not done with the newest.
pub(super) async fn status(api: &Api) -> Result<Value, Status> {
    api.engine.read(|core, _| describe(&core.state, &core.authority)).await
}

fn describe(state: &State, authority: &Authority) -> Result<Value, Status> {
    let newest = authority.generation();
    let mut nodes = Vec::new();
    for (name, _) in state.view.nodes().filter(|(_, node)| node.block.is_some()) {
        let standing = Standing::of(&state.store, name)?;
        let generation = standing.generation.unwrap_or(1);
        let condition = match (generation == newest, standing.can_rotate) {
            _ if standing.access == Access::Revoked => continue,
            // Before its first hello, nothing is known of its agent.
            (false, false) if standing.labels.is_some() => "CannotRotate",
            (false, _) => "Behind",
            (true, _) if standing.owes_keys => "OwesKeys",
            (true, _) => continue,
        };
        nodes.push(json!({ "name": name, "generation": generation, "state": condition }));
    }
    let is_behind = |terms: &Terms| {
        let generation = terms.generation.unwrap_or(1);
        generation != newest && !authority.is_retired(generation) && terms.is_usable(state.now.wall)
    };
    let tokens = Terms::all(&state.store)?.into_iter().filter(|(_, terms)| is_behind(terms));
    let generations = authority.generations().into_iter().map(|(number, retired, created)| {
        let created = created.and_then(|at| Timestamp::from_second(at).ok());
        json!({ "number": number, "retired": retired, "created": created.map(|at| at.to_string()) })
    });
    Ok(json!({
        "generations": Vec::from_iter(generations),
        "backedUp": BackedUp::read(&state.store, "")?.map_or(1, |it| it.generation) >= newest,
        "nodes": nodes,
        "tokens": Vec::from_iter(tokens.map(|(id, _)| id)),
    }))
}
