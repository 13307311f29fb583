//! PersistentVolumes, their claims and their classes. The controller is their one provisioner: a
//! volume that it makes is a directory on one device.

mod binding;
mod claim;
mod device;
mod index;
mod model;
mod placement;
mod volume;

use serde_json::{Value, json};
use skerry_objects::{Kind, Status};
use skerry_protocol::NodeName;

pub(crate) use self::device::{backing, erasures, start_over, take_status};
pub(crate) use self::index::{Index, wake};
pub(crate) use self::placement::{bind, placement};
use crate::json::Json;
use crate::state::State;
use crate::state::remove::add_finalizer;
use crate::store::Key;

/// The provisioner, and the CSI driver of the volumes that it makes.
const DRIVER: &str = "local.skerry.dev";
const DEFAULT_CLASS: &str = "standard";
const IS_DEFAULT: &str = "storageclass.kubernetes.io/is-default-class";
/// On a volume that no pod has run with. Only then does its device make the directory.
const UNUSED: &str = "local.skerry.dev/unused";
/// On a pod that has ended on a device which has since been replaced.
const ON_FORMER_DEVICE: &str = "local.skerry.dev/on-former-device";
/// On a volume whose data is to be erased: the store's epoch when that was decided.
const ERASE: &str = "local.skerry.dev/erase";
/// On a node: the size of the disk that holds its volumes.
const DISK_BYTES: &str = "skerry.dev/disk-bytes";
/// The row that says that the default class has been made, so that it can be deleted for good.
const CLASS_MADE: &str = "_default-class";

/// Claims come first, so that a volume is judged by what they have made of it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Task {
    Claim(Key),
    Volume(Key),
    /// Look again at the claims whose volumes are on this node.
    Disk(NodeName),
}

pub(crate) fn perform(state: &mut State, task: &Task) -> Result<(), Status> {
    match task {
        Task::Claim(key) => claim::reconcile(state, key),
        Task::Volume(key) => volume::reconcile(state, key),
        Task::Disk(node) => {
            state.queue.wake_all(state.view.volumes.work_on(node));
            Ok(())
        }
    }
}

/// Protects what is new, gives a claim the default class, and lets one grow only where that can be done.
pub(crate) fn complete(
    state: &State,
    key: &Key,
    object: &mut Value,
    old: Option<&Value>,
) -> Result<(), Status> {
    if key.kind == Kind::PersistentVolume && old.is_none() {
        add_finalizer(object, volume::PROTECTION);
    }
    if key.kind != Kind::PersistentVolumeClaim {
        return Ok(());
    }
    let index = &state.view.volumes;
    let Some(old) = old else {
        add_finalizer(object, claim::PROTECTION);
        if object["spec"]["storageClassName"].is_null() {
            object["spec"].set("storageClassName", index.default_class().into());
        }
        return Ok(());
    };
    let can_grow = index.bound_volume(key).is_some_and(|(_, volume)| {
        volume.handle().is_some() && index.classes.get(&volume.class).is_some_and(|it| it.expands)
    });
    if model::request(object) > model::request(old) && !can_grow {
        return Err(Status::forbidden(format!(
            "persistentvolumeclaims {:?} is forbidden: only a bound claim of a dynamically \
             provisioned volume can be resized, and its class must have allowVolumeExpansion",
            key.name
        )));
    }
    Ok(())
}

pub(crate) fn bootstrap(state: &mut State) -> Result<(), Status> {
    if state.store.row(CLASS_MADE)?.is_some() {
        return Ok(());
    }
    state.store.set_row(CLASS_MADE.to_owned(), Some("1".into()));
    let mut class = json!({
        "metadata": { "annotations": { IS_DEFAULT: "true" } },
        "provisioner": DRIVER,
        "reclaimPolicy": "Delete",
        "volumeBindingMode": "WaitForFirstConsumer",
        "allowVolumeExpansion": true,
    });
    state.insert(&Key::cluster(Kind::StorageClass, DEFAULT_CLASS), &mut class)
}
