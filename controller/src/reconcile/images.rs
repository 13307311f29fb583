//! Resolves each container's `image:` to a digest, and lets go of images that nothing needs.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::{Value, json};
use skerry_objects::image::ImageRef;
use skerry_objects::{Kind, Status, near_miss};
use skerry_protocol::status::Cause;
use skerry_protocol::{Backoff, Digest};

use super::deployment::per_site;
use crate::events::{self, Event};
use crate::fleet::pod_status;
use crate::images::{Pull, Pulled, registry_login, signed};
use crate::json::{Json, containers, template_of};
use crate::output::Output;
use crate::pins::Pins;
use crate::state::State;
use crate::store::Key;
use crate::view::Stage;
use crate::work::Work;

/// As in Kubernetes.
const PULL_RETRY: Backoff = Backoff::new(Duration::from_secs(10), Duration::from_secs(300));
/// Marks the names that a pull made. They go when nothing runs them; pushed names stay.
const PULLED: (&str, &str) = ("app.kubernetes.io/managed-by", "skerry");

#[derive(Default)]
pub(crate) struct Images {
    /// What the image store holds.
    stored: BTreeSet<Digest>,
    /// Uploaded or asked about since the last sweep, and the one before: a manifest may be on its way.
    recent: [BTreeSet<Digest>; 2],
    pulls: BTreeMap<Pull, Attempt>,
}

struct Attempt {
    state: Pulling,
    backoff: Backoff,
    /// Pods that a success still has to reach.
    waiting: BTreeSet<Key>,
}

enum Pulling {
    Running { failed_before: Option<String> },
    Done(Digest),
    Failed { why: String, retry_at: Duration },
}

impl Images {
    /// The image store has this digest.
    pub(crate) fn stored(&mut self, state: &mut State, digest: Digest) {
        self.recent[0].insert(digest);
        if self.stored.insert(digest) {
            state.queue.wake(Work::PinAll);
        }
    }

    /// The image store has found its copy damaged, so the next pod to name it gets it anew.
    pub(crate) fn lost(&mut self, digest: Digest) {
        self.stored.remove(&digest);
    }

    pub(crate) fn pin(&mut self, state: &mut State, key: &Key) -> Result<(), Status> {
        let Some(mut pod) = state.store.get(key)?.filter(|_| state.view.unpinned.contains(key))
        else {
            return Ok(());
        };
        let own = super::history::version_of(&state.view, key);
        let for_all_sites = own.as_ref().map(|set| per_site::shared_version(state, set));
        let set_key = for_all_sites.transpose()?.flatten().or(own.clone());
        let set = set_key
            .as_ref()
            .map(|key| state.store.get(key))
            .transpose()?
            .flatten()
            .unwrap_or_default();
        let (mut pins, mut shared, mut obstacles) =
            (Pins::of(&pod), Pins::of(&set), BTreeMap::new());
        let template = set_key.as_ref().map_or(&Value::Null, |key| template_of(key.kind, &set));
        let never_assigned = state
            .view
            .pod(key)
            .is_some_and(|pod| pod.template.is_none() && pod.stage == Stage::Pending);

        for container in containers(&pod["spec"]) {
            let known = match (pins.current(container), shared.current(container)) {
                (None, Some(digest)) if signed::may_run(&state.store, digest)? => Some(digest),
                (own, _) => own,
            };
            match known.map_or_else(
                || self.resolve(state, key, &pod["spec"], container),
                |digest| Ok(Ok(digest)),
            )? {
                Ok(digest) => {
                    pins.pin(container, digest);
                    if containers(&template["spec"]).any(|it| {
                        it["name"] == container["name"] && it["image"] == container["image"]
                    }) {
                        shared.pin(container, digest);
                    }
                }
                Err(cause) => drop(obstacles.insert(container["name"].text().to_owned(), cause)),
            }
        }
        for set_key in BTreeSet::from_iter(set_key.iter().chain(&own)) {
            state.edit(set_key, |set| shared.write(set))?;
        }
        let revision = state.store.revision();
        pins.write(&mut pod);
        if never_assigned && !(obstacles.is_empty() && pod["status"]["containerStatuses"].is_null())
        {
            pod_status::await_images(&mut pod, &obstacles);
        }
        state.store.put(key, &mut pod)?;
        // A running pod's status belongs to its device, so there only the event can tell.
        if state.store.revision() != revision || !never_assigned {
            for cause in obstacles.values().filter(|cause| cause.reason != pod_status::CREATING) {
                events::record(state, key, Event::warning("Failed", &cause.message))?;
            }
        }
        Ok(())
    }

    /// The digest, or why the container waits.
    fn resolve(
        &mut self,
        state: &mut State,
        key: &Key,
        spec: &Value,
        container: &Value,
    ) -> Result<Result<Digest, Cause>, Status> {
        let text = container["image"].text();
        let image = match ImageRef::parse(text) {
            Ok(image) => image,
            Err(error) => return Ok(Err(Cause::new("InvalidImageName", error.to_string()))),
        };
        let named = state
            .view
            .objects
            .get(&name_key(&image))
            .and_then(|entry| entry.meta.images.first().copied());
        // In a registry's reference, a digest is the manifest's and not the file's.
        let direct = image
            .digest
            .as_ref()
            .filter(|_| image.registry.is_none())
            .and_then(|digest| digest.parse().ok());
        let held = direct.or(named).filter(|digest| self.stored.contains(digest));
        let usable = held.map_or(Ok(false), |digest| signed::may_run(&state.store, digest))?;
        Ok(match (held, image.registry.is_some(), container["imagePullPolicy"].text()) {
            (_, true, "Always") => self.pull(state, key, spec, image)?,
            // Also for a file that is here, since its signature is in the registry.
            (_, true, "IfNotPresent") if !usable => self.pull(state, key, spec, image)?,
            (Some(digest), ..) if usable => Ok(digest),
            (Some(_), ..) => Err(Cause::new("ErrImagePull", not_signed(text))),
            (None, true, _) => Err(Cause::new(
                "ErrImageNeverPull",
                format!("image {text:?} was never pulled, and its imagePullPolicy is Never"),
            )),
            (None, false, _) => Err(Cause::new("ErrImagePull", not_pushed(state, text, &image))),
        })
    }

    fn pull(
        &mut self,
        state: &mut State,
        key: &Key,
        spec: &Value,
        image: ImageRef,
    ) -> Result<Result<Digest, Cause>, Status> {
        let mut login = None;
        for reference in spec["imagePullSecrets"].items() {
            let secret = state.store.get(&key.sibling(Kind::Secret, reference["name"].text()))?;
            login = login.or_else(|| registry_login(&secret?, image.registry.as_deref()?));
        }
        let pull = Pull { reference: image.to_string(), login };
        let attempt = self.pulls.entry(pull.clone()).or_insert_with(|| {
            state.outputs.push(Output::Pull(pull.clone()));
            Attempt {
                state: Pulling::Running { failed_before: None },
                backoff: PULL_RETRY,
                waiting: BTreeSet::new(),
            }
        });
        let again = match &attempt.state {
            Pulling::Done(digest)
                if attempt.waiting.remove(key) && self.stored.contains(digest) =>
            {
                return Ok(Ok(*digest));
            }
            // What an earlier template got says nothing of where the tag points now.
            Pulling::Done(_) => Some(None),
            Pulling::Failed { why, retry_at } if *retry_at <= state.now.uptime => {
                Some(Some(why.clone()))
            }
            Pulling::Failed { .. } | Pulling::Running { .. } => None,
        };
        if let Some(failed_before) = again {
            attempt.state = Pulling::Running { failed_before };
            state.outputs.push(Output::Pull(pull.clone()));
        }
        attempt.waiting.insert(key.clone());
        if let Pulling::Failed { retry_at, .. } = attempt.state {
            state.queue.wake_at(retry_at, Work::Pin(key.clone()));
        }
        Ok(Err(match &attempt.state {
            Pulling::Failed { why, .. } | Pulling::Running { failed_before: Some(why) } => {
                Cause::new(
                    "ErrImagePull",
                    format!("Failed to pull image {:?}: {why}", pull.reference),
                )
            }
            _ => Cause::new(
                pod_status::CREATING,
                format!("the controller is pulling image {:?}", pull.reference),
            ),
        }))
    }

    pub(crate) fn pulled(
        &mut self,
        state: &mut State,
        pull: &Pull,
        outcome: Result<Pulled, String>,
    ) -> Result<(), Status> {
        let Some(attempt) = self.pulls.get_mut(pull) else { return Ok(()) };
        attempt.waiting.retain(|pod| state.view.unpinned.contains(pod));
        state.queue.wake_all(attempt.waiting.iter().cloned().map(Work::Pin));
        let Pulled { digest, size, signer } = match outcome {
            Ok(pulled) => pulled,
            Err(why) => {
                attempt.state =
                    Pulling::Failed { why, retry_at: state.now.uptime + attempt.backoff.wait() };
                return Ok(());
            }
        };
        (attempt.state, attempt.backoff) = (Pulling::Done(digest), PULL_RETRY);
        self.stored(state, digest);
        if let Some(signer) = signer {
            signed::record(&mut state.store, digest, signer)?;
            state.queue.wake(Work::PinAll);
        }
        let Ok(image) = ImageRef::parse(&pull.reference) else { return Ok(()) };
        let (key, spec) = (name_key(&image), json!({ "digest": digest.to_string(), "size": size }));
        match state.store.row(&key.row())? {
            Some(_) => state.edit(&key, |name| name["spec"] = spec),
            None => state.insert(
                &key,
                &mut json!({ "metadata": { "labels": { PULLED.0: PULLED.1 } }, "spec": spec }),
            ),
        }
    }

    /// Called when an image has gained or lost a user.
    pub(crate) fn collect(&mut self, state: &mut State, digest: Digest) {
        if state.view.image_users.get(&digest).next().is_some() {
            // The manifest has come, so the upload needs no more grace.
            for recent in &mut self.recent {
                recent.remove(&digest);
            }
        } else if !self.recent.iter().any(|recent| recent.contains(&digest))
            && self.stored.remove(&digest)
        {
            state.outputs.push(Output::RemoveImage(digest));
            // It fails only with the store, and then so does the turn.
            let _ = signed::forget(&mut state.store, digest);
        }
    }

    /// Forgets uploads that no manifest followed, pulled names that nothing runs, and ended pulls.
    pub(crate) fn sweep(&mut self, state: &mut State) -> Result<(), Status> {
        self.pulls.retain(|_, attempt| {
            attempt.waiting.iter().any(|pod| state.view.unpinned.contains(pod))
        });
        self.recent = [BTreeSet::new(), std::mem::take(&mut self.recent[0])];
        state.queue.wake_all(self.stored.iter().copied().map(Work::Blob));
        let (view, mut unused) = (&state.view, Vec::new());
        for (key, entry) in view.all(Kind::Image) {
            let pulled = entry.meta.labels.get(PULLED.0).is_some_and(|value| value == PULLED.1);
            if pulled
                && entry
                    .meta
                    .images
                    .iter()
                    .flat_map(|digest| view.image_users.get(digest))
                    .all(|user| user.kind == Kind::Image)
            {
                unused.push(key.clone());
            }
        }
        unused.iter().try_for_each(|key| crate::state::remove::remove_object(state, key))
    }
}

/// The Image object that records what a reference means.
fn name_key(image: &ImageRef) -> Key {
    let tag = image.digest.as_ref().map(|digest| digest.replace(':', "-")).or(image.tag.clone());
    Key::cluster(Kind::Image, &ImageRef { tag, ..image.clone() }.object_name())
}

fn not_signed(text: &str) -> String {
    format!(
        "image {text:?} is not signed by a key that the cluster requires. Run `cosign sign-blob --key KEY \
         --bundle FILE.wasm.sigstore.json FILE.wasm`, and push or apply the file again."
    )
}

fn not_pushed(state: &State, text: &str, image: &ImageRef) -> String {
    if image.digest.is_some() {
        return format!(
            "image {text:?} is not in the cluster's image store. Apply the manifest that names its .wasm file, or `skerry push` the file."
        );
    }
    let names = state.view.keys_in(Kind::Image, "").map(|key| &*key.name);
    let hint = near_miss(&image.object_name(), names)
        .map(|name| format!(" Did you mean {:?}?", name.replace('+', "/")))
        .unwrap_or_default();
    format!(
        "image {text:?} has not been pushed to this cluster.{hint} Skerry runs WebAssembly, not Linux container images, and never \
         looks up a name without a registry host. Build the program for wasm32-wasip2 and run `skerry push FILE.wasm {text}`, \
         or write `image: ./FILE.wasm` in the manifest."
    )
}
