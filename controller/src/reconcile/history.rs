//! The versions of a DaemonSet's or a StatefulSet's template, each kept as a ControllerRevision. A
//! revision also holds the digests that its images resolved to, so an undo runs the same bytes.

use serde_json::{Value, json};
pub(super) use skerry_objects::annotations::CHANGE_CAUSE;
use skerry_objects::{Kind, REVISION_HASH, Status};
use skerry_protocol::Digest;

use super::ownership::{claim, reference_to};
use super::pods;
use crate::json::{Json, template_of, to_bytes};
use crate::pins::Pins;
use crate::state::{NAME_ALPHABET, State};
use crate::store::Key;
use crate::view::View;

/// Leaves room in a name for the hash.
const MAX_NAME_PREFIX: usize = 242;

pub(super) struct Revision {
    pub key: Key,
    object: Value,
}

pub(super) struct History {
    /// Of the template as it is now.
    pub latest: Revision,
    /// Oldest first.
    pub earlier: Vec<Revision>,
}

impl Revision {
    /// What its pods carry as `controller-revision-hash`: in Kubernetes, the whole name for a
    /// StatefulSet and the hash alone for a DaemonSet.
    pub(super) fn label(&self) -> &str {
        match self.object["metadata"]["labels"][REVISION_HASH].as_str() {
            Some(hash) => hash,
            None => &self.key.name,
        }
    }

    fn number(&self) -> u64 {
        self.object["revision"].as_u64().unwrap_or(0)
    }

    fn template(&self) -> Value {
        let mut template = template_of(Kind::ControllerRevision, &self.object).clone();
        template.set("$patch", Value::Null);
        template
    }

    /// A pod of this version, with no name yet.
    pub(super) fn pod(&self, owner: &Value) -> Value {
        let mut pod = pods::from_template(owner, &self.template(), &Pins::of(&self.object));
        pod["metadata"]["labels"].set(REVISION_HASH, self.label().into());
        pod
    }
}

impl History {
    /// Makes a revision for a new template, and makes that of an earlier one the newest.
    pub(super) fn sync(state: &mut State, key: &Key, owner: &Value) -> Result<Self, Status> {
        let mut earlier = Vec::new();
        for key in claim(state, key, owner, Kind::ControllerRevision)? {
            earlier.push(Revision { object: state.store.require(&key)?, key });
        }
        earlier.sort_by_key(Revision::number);
        let same = earlier.iter().rposition(|it| it.template() == owner["spec"]["template"]);
        let found = same.map(|at| earlier.remove(at));
        let next = earlier.last().map_or(0, Revision::number).saturating_add(1);
        let mut latest = match found {
            Some(revision) => revision,
            None => create(state, key, owner, next)?,
        };
        latest.object.set("revision", latest.number().max(next).into());
        if let Some(cause) = owner.annotation(CHANGE_CAUSE) {
            latest.object.annotate(CHANGE_CAUSE, Some(cause.to_owned()));
        }
        state.store.put(&latest.key, &mut latest.object)?;
        Ok(Self { latest, earlier })
    }

    /// Removes the oldest of the revisions that nothing uses, down to `revisionHistoryLimit`.
    pub(super) fn trim(
        &self,
        state: &mut State,
        owner: &Value,
        in_use: impl Fn(&Revision) -> bool,
    ) -> Result<(), Status> {
        let unused: Vec<_> = self.earlier.iter().filter(|revision| !in_use(revision)).collect();
        let excess =
            unused.len().saturating_sub(owner["spec"]["revisionHistoryLimit"].count() as usize);
        unused[..excess]
            .iter()
            .try_for_each(|old| crate::state::remove::remove_object(state, &old.key))
    }
}

fn create(state: &mut State, key: &Key, owner: &Value, number: u64) -> Result<Revision, Status> {
    let mut template = owner["spec"]["template"].clone();
    let (key, hash) = name_version(state, key, Kind::ControllerRevision, &template)?;
    let mut labels = template["metadata"]["labels"].clone();
    let daemons = owner["kind"] == Kind::DaemonSet.name();
    labels.set(if daemons { REVISION_HASH } else { "controller.kubernetes.io/hash" }, hash.into());
    // `kubectl rollout undo` sends the data as a strategic merge patch.
    template.set("$patch", "replace".into());
    let mut object = json!({
        "metadata": { "labels": labels, "ownerReferences": [reference_to(owner)] },
        "data": { "spec": { "template": template } },
        "revision": number,
    });
    state.insert(&key, &mut object)?;
    Ok(Revision { key, object })
}

/// A free key for the object that holds a version of the owner's template, and the hash that ends it.
pub(super) fn name_version(
    state: &State,
    owner: &Key,
    kind: Kind,
    template: &Value,
) -> Result<(Key, String), Status> {
    let mut digest = Digest::of(&to_bytes(template));
    loop {
        let hash: String = digest.0[..10]
            .iter()
            .map(|byte| char::from(NAME_ALPHABET[usize::from(*byte) % NAME_ALPHABET.len()]))
            .collect();
        let key = version_key(owner, kind, &hash);
        if state.store.row(&key.row())?.is_none() {
            return Ok((key, hash));
        }
        digest = Digest::of(&digest.0);
    }
}

fn version_key(owner: &Key, kind: Kind, hash: &str) -> Key {
    let prefix =
        owner.name[..owner.name.floor_char_boundary(MAX_NAME_PREFIX)].trim_end_matches('.');
    owner.sibling(kind, &format!("{prefix}-{hash}"))
}

/// The object that holds the pod's version of a template, and the digests that its replicas share.
pub(super) fn version_of(view: &View, pod: &Key) -> Option<Key> {
    let meta = &view.objects.get(pod)?.meta;
    let (owner, label) = (meta.controller()?.key.as_ref()?, meta.labels.get(REVISION_HASH));
    match owner.kind {
        Kind::ReplicaSet | Kind::Job => Some(owner.clone()),
        Kind::DaemonSet => Some(version_key(owner, Kind::ControllerRevision, label?)),
        Kind::StatefulSet => Some(owner.sibling(Kind::ControllerRevision, label?)),
        _ => None,
    }
}

pub(super) fn revision_of<'a>(view: &'a View, pod: &Key) -> Option<&'a str> {
    view.objects.get(pod)?.meta.labels.get(REVISION_HASH).map(String::as_str)
}
