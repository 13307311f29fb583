//! Rotating the cluster's keys, and replacing the administrator's.

use jiff::Timestamp;
use serde_json::{Value, json};
use skerry_io::files;
use skerry_objects::Status;
use skerry_protocol::Identity;

use super::standing::{Access, Standing};
use super::tokens::Terms;
use super::{Desk, Record, internal};
use crate::api::Api;
use crate::authority::{Authority, AuthorityError, Change};
use crate::data_dir::at;
use crate::gateway::Command;
use crate::json::Json;
use crate::server::StartError;
use crate::state::State;
use crate::{access, directory, kubeconfig};

/// In a refusal. `skerry keys status` lists them all.
const NAMES_SHOWN: usize = 20;

impl Desk {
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
            desk.authority.change(&desk.keys_file, change).map(|()| desk.write_admin_files())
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

pub(super) async fn retire(api: &Api, force: bool) -> Result<Value, Status> {
    let status = status(api).await?;
    let is_lost = |node: &&Value| node["state"] == "CannotRotate";
    let lost = Vec::from_iter(status["nodes"].items().iter().filter(is_lost));
    if !lost.is_empty() && !force {
        let names = Vec::from_iter(lost.iter().take(NAMES_SHOWN).map(|node| node["name"].text()));
        let why = format!(
            "the agents of these nodes cannot follow a rotation, and would be locked out until they are upgraded: {} ({} in all). Upgrade them first, or add --force",
            names.join(", "),
            lost.len()
        );
        return Err(Status::new(409, "Conflict", why));
    }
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
            (false, false) => "CannotRotate",
            (false, true) => "Behind",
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
        "nodes": nodes,
        "tokens": Vec::from_iter(tokens.map(|(id, _)| id)),
    }))
}
