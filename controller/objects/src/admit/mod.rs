//! Whether an object may be stored, and in what form.

mod access;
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
mod pod;
mod probe;
mod service;
mod volume;
mod workload;

use serde_json::Value;

pub(crate) use self::access::UserObject;
pub(crate) use self::metadata::MAX_ANNOTATION_BYTES;
pub use self::service::{NODE_PORTS, SERVICE_NETWORK};
use crate::disconnection;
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
    metadata::check_object(kind, &root.get("metadata"), &mut report);
    match kind {
        Kind::Pod => pod::check(&root, &mut report),
        Kind::ReplicaSet | Kind::Deployment => {
            workload::check(kind, &root.get("spec"), &mut report);
            disconnection::check_strategy(&root.get("spec"), &mut report);
        }
        Kind::Service => service::check(&root.get("spec"), &mut report),
        Kind::ConfigMap => config::check_config_map(&root, &mut report),
        Kind::Secret => {
            config::check_secret(&root, &mut report);
            access::check(kind, &root, old, &mut report);
        }
        Kind::Image => config::check_image(&root, &mut report),
        Kind::Event => report.one_of(&root.get("type"), &["Normal", "Warning"]),
        Kind::Node => disconnection::check_taints(&root.get("spec"), &mut report),
        Kind::Endpoints => endpoints::check(&root, &mut report),
        Kind::EndpointSlice => endpoints::check_slice(&root, &mut report),
        Kind::Ingress => ingress::check(&root.get("spec"), &mut report),
        Kind::NetworkPolicy => network_policy::check(&root.get("spec"), &mut report),
        Kind::Lease => {
            report.at_least(&root.get("spec").get("leaseDurationSeconds"), 1);
            report.at_least(&root.get("spec").get("leaseTransitions"), 0);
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
        Kind::DaemonSet
        | Kind::StatefulSet
        | Kind::ControllerRevision
        | Kind::Job
        | Kind::CronJob
        | Kind::HorizontalPodAutoscaler
        | Kind::PersistentVolume
        | Kind::PersistentVolumeClaim
        | Kind::StorageClass
        | Kind::PriorityClass
        | Kind::PodDisruptionBudget
        | Kind::ResourceQuota
        | Kind::LimitRange => {}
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
