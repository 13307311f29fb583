//! What is kept in memory of claims, volumes and classes.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use skerry_objects::Kind;
use skerry_objects::selector::LabelSelector;
use skerry_protocol::pod::{Backing, Home, HostPathKind};
use skerry_protocol::{NodeName, capability};

use super::{DRIVER, ERASE, IS_DEFAULT, UNUSED};
use crate::json::{Json, Labels};
use crate::scheduler::NodeSelector;
use crate::store::Key;
pub(super) use crate::trust::labels::HOSTNAME;
use crate::view::{NodeView, lower};

pub(super) const ONE_POD: &str = "ReadWriteOncePod";

type Modes = BTreeSet<String>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Pending,
    Available,
    Bound,
    Released,
    Failed,
    Lost,
}

#[derive(Debug)]
pub(super) struct Claim {
    pub uid: String,
    /// `None` leaves it to the default class, and an empty name asks for none.
    pub class: Option<String>,
    pub bytes: u64,
    pub modes: Modes,
    pub selector: Option<LabelSelector>,
    pub volume: Option<Key>,
    pub phase: Phase,
    pub deleting: bool,
}

#[derive(Debug, Clone)]
pub(super) struct Volume {
    pub uid: String,
    pub labels: Labels,
    pub class: String,
    pub modes: Modes,
    pub backing: Backing,
    /// The one that has its directory, if the controller provides it and has chosen.
    pub node: Option<NodeName>,
    pub affinity: Option<NodeSelector>,
    /// Its claim, with that claim's uid unless it is only reserved for the name.
    pub claim: Option<(Key, Option<String>)>,
    /// Its reclaim policy is `Delete`.
    pub deletes: bool,
    pub erase: Option<String>,
    pub phase: Phase,
    pub deleting: bool,
}

#[derive(Debug, Clone)]
pub(super) struct Class {
    pub provisioner: String,
    pub policy: String,
    pub waits_for_pod: bool,
    pub expands: bool,
    pub topology: Option<NodeSelector>,
    /// When it was made, if it is marked as the default.
    pub default_since: Option<String>,
}

pub(super) fn request(claim: &Value) -> u64 {
    claim["spec"]["resources"]["requests"]["storage"].units().unwrap_or(0)
}

fn modes(object: &Value) -> Modes {
    object["spec"]["accessModes"].items().iter().map(|mode| mode.text().to_owned()).collect()
}

fn is_deleting(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

fn filled(text: &Value) -> Option<&str> {
    text.as_str().filter(|text| !text.is_empty())
}

/// Whether the modes include one for several nodes at once.
pub(super) fn spans_nodes(modes: &Modes) -> bool {
    modes.iter().any(|mode| mode.ends_with("Many"))
}

impl Phase {
    fn of(object: &Value) -> Self {
        let all = [Self::Available, Self::Bound, Self::Released, Self::Failed, Self::Lost];
        all.into_iter().find(|it| object["status"]["phase"] == it.name()).unwrap_or(Self::Pending)
    }

    pub(super) fn name(self) -> String {
        format!("{self:?}")
    }
}

impl Claim {
    pub(super) fn of(claim: &Value) -> Self {
        let spec = &claim["spec"];
        Self {
            uid: claim["metadata"]["uid"].text().to_owned(),
            class: spec["storageClassName"].as_str().map(str::to_owned),
            bytes: request(claim),
            modes: modes(claim),
            selector: spec.get("selector").map(LabelSelector::from_value),
            volume: filled(&spec["volumeName"]).map(|it| Key::cluster(Kind::PersistentVolume, it)),
            phase: Phase::of(claim),
            deleting: is_deleting(claim),
        }
    }

    pub(super) fn class_name(&self) -> &str {
        self.class.as_deref().unwrap_or_default()
    }

    /// Why the volume will not do, even if one of the two names the other.
    pub(super) fn mismatch(&self, volume: &Volume) -> Option<&'static str> {
        let faults = [
            (volume.deleting, "the volume is marked for deletion"),
            (volume.backing.capacity_bytes < self.bytes, "requested PV is too small"),
            (volume.class != self.class_name(), "storageClassName does not match"),
            (!self.modes.is_subset(&volume.modes), "incompatible accessMode"),
        ];
        faults.into_iter().find_map(|(applies, why)| applies.then_some(why))
    }

    /// Why the class makes no volume for it.
    pub(super) fn refusal(&self, class: &Class) -> Option<String> {
        let provisioner = &class.provisioner;
        if provisioner != DRIVER {
            Some(format!("no volume matches, and Skerry has {DRIVER:?} but not {provisioner:?}"))
        } else if self.selector.is_some() {
            Some("no volume matches its selector, and none is made for a claim with one".into())
        } else {
            let why = "a directory on one device offers only ReadWriteOnce and ReadWriteOncePod";
            spans_nodes(&self.modes).then(|| why.into())
        }
    }
}

impl Volume {
    pub(super) fn of(volume: &Value) -> Self {
        let (spec, reference) = (&volume["spec"], &volume["spec"]["claimRef"]);
        let required = &spec["nodeAffinity"]["required"];
        let host = |source: &Value, kind| Home::Host { path: source["path"].text().into(), kind };
        let home = match (spec["csi"]["volumeHandle"].as_str(), spec.get("local")) {
            (Some(handle), _) => {
                Home::Managed { handle: handle.into(), is_new: volume.annotation(UNUSED).is_some() }
            }
            (None, Some(local)) => host(local, HostPathKind::Directory),
            (None, None) => host(&spec["hostPath"], lower::host_path_kind(&spec["hostPath"])),
        };
        let claim = filled(&reference["name"]).map(|name| {
            let key = Key::new(Kind::PersistentVolumeClaim, reference["namespace"].text(), name);
            (key, filled(&reference["uid"]).map(str::to_owned))
        });
        Self {
            uid: volume["metadata"]["uid"].text().to_owned(),
            labels: volume["metadata"]["labels"].string_map(),
            class: spec["storageClassName"].text().to_owned(),
            modes: modes(volume),
            node: sole_node(required).filter(|_| matches!(home, Home::Managed { .. })),
            backing: Backing {
                home,
                capacity_bytes: spec["capacity"]["storage"].units().unwrap_or(0),
            },
            affinity: required.is_object().then(|| NodeSelector::of(required)),
            claim,
            deletes: spec["persistentVolumeReclaimPolicy"] == "Delete",
            erase: volume.annotation(ERASE).map(str::to_owned),
            phase: Phase::of(volume),
            deleting: is_deleting(volume),
        }
    }

    /// Present if an agent keeps its directory.
    pub(super) fn handle(&self) -> Option<&str> {
        match &self.backing.home {
            Home::Managed { handle, .. } => Some(handle),
            Home::Host { .. } => None,
        }
    }

    /// It is bound to the claim, or reserved for it.
    pub(super) fn is_for(&self, key: &Key, claim: &Claim) -> bool {
        let fits = |uid: &Option<String>| uid.as_ref().is_none_or(|uid| *uid == claim.uid);
        self.claim.as_ref().is_some_and(|(named, uid)| named == key && fits(uid))
    }

    /// Its data is on one node, whatever labels another may be given.
    pub(super) fn is_on(&self, name: &NodeName, node: &NodeView) -> bool {
        match &self.node {
            Some(home) => home == name,
            None => self.affinity.as_ref().is_none_or(|it| it.matches(name, &node.labels)),
        }
    }

    pub(super) fn suits(&self, node: &NodeView) -> bool {
        self.handle().is_some() || node.can(capability::HOST_PATH)
    }
}

fn sole_node(selector: &Value) -> Option<NodeName> {
    let [term] = selector["nodeSelectorTerms"].items() else { return None };
    let rules = term["matchExpressions"].items().iter().chain(term["matchFields"].items());
    let mut naming = rules.filter(|it| it["key"] == HOSTNAME || it["key"] == "metadata.name");
    let [name] = naming.find(|rule| rule["operator"] == "In")?["values"].items() else {
        return None;
    };
    name.text().parse().ok()
}

impl Class {
    pub(super) fn of(class: &Value) -> Self {
        let term = |term: &Value| {
            let rule =
                |it: &Value| json!({ "key": it["key"], "operator": "In", "values": it["values"] });
            let rules: Value = term["matchLabelExpressions"].items().iter().map(rule).collect();
            json!({ "matchExpressions": rules })
        };
        let terms: Vec<_> = class["allowedTopologies"].items().iter().map(term).collect();
        Self {
            provisioner: class["provisioner"].text().to_owned(),
            policy: class["reclaimPolicy"].as_str().unwrap_or("Delete").to_owned(),
            waits_for_pod: class["volumeBindingMode"] == "WaitForFirstConsumer",
            expands: class["allowVolumeExpansion"].is_true(),
            topology: (!terms.is_empty())
                .then(|| NodeSelector::of(&json!({ "nodeSelectorTerms": terms }))),
            default_since: (class.annotation(IS_DEFAULT) == Some("true"))
                .then(|| class["metadata"]["creationTimestamp"].text().to_owned()),
        }
    }
}
