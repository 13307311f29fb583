//! Whether an object may be stored, and in what form.

mod access;
mod autoscaler;
mod batch;
mod config;
mod container;
pub(crate) mod defaults;
mod endpoints;
mod env;
mod exported;
mod immutable;
mod ingress;
mod metadata;
mod network_policy;
mod own_annotations;
mod placement;
mod pod;
mod probe;
mod service;
mod storage;
mod tenancy;
mod volume;
mod workload;

use serde_json::Value;

pub(crate) use self::access::UserObject;
pub(crate) use self::metadata::MAX_ANNOTATION_BYTES;
pub use self::service::NODE_PORTS;
use crate::problem::{Field, Report};
use crate::schema::Shape;
use crate::{Kind, Problem, custom, decode, support};

#[derive(Clone, Debug, PartialEq)]
pub struct Admitted {
    pub object: Value,
    /// Fields that are stored but have no effect, and likely slips.
    pub warnings: Vec<Problem>,
}

/// Decodes an object, fills in Kubernetes' defaults, and checks that it is valid, that Skerry can
/// honour it, and that it changes nothing immutable in `old`, the stored object if there is one.
///
/// Admitting the result again changes nothing. What the server sets (uid, versions, timestamps,
/// status, and a Service's address and node ports) is left to the caller.
pub fn admit(kind: Kind, object: Value, old: Option<&Value>) -> Result<Admitted, Vec<Problem>> {
    let mut object = decode(kind, object)?;
    let mut report = Report::default();
    exported::strip(kind, &mut object, &mut report);
    defaults::apply(kind, &mut object, old);

    let root = Field::root(&object);
    let spec = root.get("spec");
    metadata::check_object(kind, &root.get("metadata"), &mut report);
    match kind {
        Kind::Pod => pod::check(&root, &[], &mut report),
        Kind::ReplicaSet | Kind::Deployment | Kind::DaemonSet | Kind::StatefulSet => {
            workload::check(kind, &spec, &mut report);
            own_annotations::check_workload(kind, &root, &mut report);
        }
        Kind::ControllerRevision => workload::check_revision(&root, &mut report),
        Kind::PodDisruptionBudget => workload::check_budget(&spec, &mut report),
        Kind::Job => batch::check_job(&root, old.is_none(), &mut report),
        Kind::CronJob => batch::check_cron_job(&root, &mut report),
        Kind::HorizontalPodAutoscaler => autoscaler::check(&spec, &mut report),
        Kind::PersistentVolume => storage::check_volume(&spec, &mut report),
        Kind::PersistentVolumeClaim => storage::check_claim(&spec, &mut report),
        Kind::StorageClass => storage::check_class(&root, &mut report),
        Kind::PriorityClass => placement::check_priority_class(&root, &mut report),
        Kind::ResourceQuota => tenancy::check_quota(&spec, &mut report),
        Kind::LimitRange => tenancy::check_limits(&spec, &mut report),
        Kind::Service => service::check(&spec, &mut report),
        Kind::ConfigMap => config::check_config_map(&root, &mut report),
        Kind::Secret => {
            config::check_secret(&root, &mut report);
            access::check(kind, &root, old, &mut report);
        }
        Kind::Image => config::check_image(&root, &mut report),
        Kind::Event => report.one_of(&root.get("type"), &["Normal", "Warning"]),
        Kind::Node => {
            placement::check_taints(&spec, &mut report);
            own_annotations::check_node(&root, old, &mut report);
        }
        Kind::Endpoints => endpoints::check(&root, &mut report),
        Kind::EndpointSlice => endpoints::check_slice(&root, &mut report),
        Kind::Ingress => ingress::check(&spec, &mut report),
        Kind::NetworkPolicy => network_policy::check(&spec, &mut report),
        Kind::Lease => {
            report.at_least(&spec.get("leaseDurationSeconds"), 1);
            report.at_least(&spec.get("leaseTransitions"), 0);
        }
        Kind::ServiceAccount
        | Kind::User
        | Kind::Role
        | Kind::ClusterRole
        | Kind::RoleBinding
        | Kind::ClusterRoleBinding
        | Kind::ValidatingAdmissionPolicy
        | Kind::ValidatingAdmissionPolicyBinding => access::check(kind, &root, old, &mut report),
        Kind::CustomResourceDefinition => custom::definition::check(&root, old, &mut report),
        Kind::Custom(_) => support::check(Shape::metadata(), &root.get("metadata"), &mut report),
        Kind::Namespace => {}
    }
    support::check(kind.shape(), &root, &mut report);
    if let Some(old) = old {
        immutable::check(kind, &root, old, &mut report);
    }
    if report.errors.is_empty() {
        Ok(Admitted { object, warnings: report.warnings })
    } else {
        Err(report.errors)
    }
}

#[cfg(test)]
mod tests;
