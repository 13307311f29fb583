//! The kinds of object that Skerry serves.

use std::fmt;

use k8s_openapi::api::admissionregistration::v1 as admission;
use k8s_openapi::api::apps::v1 as apps;
use k8s_openapi::api::autoscaling::v2 as autoscaling;
use k8s_openapi::api::batch::v1 as batch;
use k8s_openapi::api::coordination::v1 as coordination;
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::discovery::v1 as discovery;
use k8s_openapi::api::networking::v1 as networking;
use k8s_openapi::api::policy::v1 as policy;
use k8s_openapi::api::rbac::v1 as rbac;
use k8s_openapi::api::scheduling::v1 as scheduling;
use k8s_openapi::api::storage::v1 as storage;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1 as extensions;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::Value;

use crate::admit::UserObject;
use crate::image::ImageObject;
use crate::names::{self, Rule};
use crate::schema::{Shape, shape_of};
use crate::text::{did_you_mean, lookalike_hint, near_miss, quoted};
use crate::{CustomKind, Problem};

#[derive(Debug)]
pub(crate) struct Row {
    pub name: &'static str,
    pub api_version: &'static str,
    pub singular: &'static str,
    pub plural: &'static str,
    pub short: &'static [&'static str],
    pub namespaced: bool,
    pub name_rule: Rule,
}

macro_rules! kinds {
    ($($kind:ident: $type:ty, $version:literal, $singular:literal, $plural:literal, $short:expr, $namespaced:expr, $rule:ident;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Kind {
            $($kind,)*
            /// One that a CustomResourceDefinition adds. A [`crate::Catalog`] finds these.
            Custom(CustomKind),
        }

        impl Kind {
            /// The built-in kinds.
            pub const ALL: &'static [Kind] = &[$(Kind::$kind),*];

            fn row(self) -> &'static Row {
                match self {
                    $(Kind::$kind => &Row {
                        name: stringify!($kind),
                        api_version: $version,
                        singular: $singular,
                        plural: $plural,
                        short: &$short,
                        namespaced: $namespaced,
                        name_rule: names::$rule,
                    },)*
                    Kind::Custom(custom) => custom.row(),
                }
            }

            /// Has the generator define the kind's type, and returns the reference to it.
            pub(crate) fn define(self, generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
                match self {
                    $(Kind::$kind => generator.subschema_for::<$type>(),)*
                    Kind::Custom(_) => generator.subschema_for::<ObjectMeta>(),
                }
            }

            pub(crate) fn shape(self) -> &'static Shape {
                match self {
                    $(Kind::$kind => {
                        static SHAPE: std::sync::OnceLock<Shape> = std::sync::OnceLock::new();
                        SHAPE.get_or_init(shape_of::<$type>)
                    },)*
                    Kind::Custom(_) => &Shape::Any,
                }
            }
        }
    };
}

const NAMESPACED: bool = true;
const CLUSTER: bool = false;

kinds! {
    Namespace:  core::Namespace,  "v1",            "namespace",  "namespaces",  ["ns"],     CLUSTER,    dns_label;
    Node:       core::Node,       "v1",            "node",       "nodes",       ["no"],     CLUSTER,    dns_subdomain;
    Pod:        core::Pod,        "v1",            "pod",        "pods",        ["po"],     NAMESPACED, dns_subdomain;
    ReplicaSet: apps::ReplicaSet, "apps/v1",       "replicaset", "replicasets", ["rs"],     NAMESPACED, dns_subdomain;
    Deployment: apps::Deployment, "apps/v1",       "deployment", "deployments", ["deploy"], NAMESPACED, dns_subdomain;
    ConfigMap:  core::ConfigMap,  "v1",            "configmap",  "configmaps",  ["cm"],     NAMESPACED, dns_subdomain;
    Secret:     core::Secret,     "v1",            "secret",     "secrets",     [],         NAMESPACED, dns_subdomain;
    Service:    core::Service,    "v1",            "service",    "services",    ["svc"],    NAMESPACED, service_name;
    Event:      core::Event,      "v1",            "event",      "events",      ["ev"],     NAMESPACED, path_segment;
    Image:      ImageObject,      "skerry.dev/v1", "image",      "images",      [],         CLUSTER,    path_segment;

    Endpoints:     core::Endpoints,           "v1",                   "endpoints",     "endpoints",       ["ep"],     NAMESPACED, dns_subdomain;
    EndpointSlice: discovery::EndpointSlice,  "discovery.k8s.io/v1",  "endpointslice", "endpointslices",  [],         NAMESPACED, dns_subdomain;
    Ingress:       networking::Ingress,       "networking.k8s.io/v1", "ingress",       "ingresses",       ["ing"],    NAMESPACED, dns_subdomain;
    NetworkPolicy: networking::NetworkPolicy, "networking.k8s.io/v1", "networkpolicy", "networkpolicies", ["netpol"], NAMESPACED, dns_subdomain;

    ServiceAccount:     core::ServiceAccount,     "v1",                           "serviceaccount",     "serviceaccounts",     ["sa"], NAMESPACED, dns_subdomain;
    Role:               rbac::Role,               "rbac.authorization.k8s.io/v1", "role",               "roles",               [],     NAMESPACED, path_segment;
    ClusterRole:        rbac::ClusterRole,        "rbac.authorization.k8s.io/v1", "clusterrole",        "clusterroles",        [],     CLUSTER,    path_segment;
    RoleBinding:        rbac::RoleBinding,        "rbac.authorization.k8s.io/v1", "rolebinding",        "rolebindings",        [],     NAMESPACED, path_segment;
    ClusterRoleBinding: rbac::ClusterRoleBinding, "rbac.authorization.k8s.io/v1", "clusterrolebinding", "clusterrolebindings", [],     CLUSTER,    path_segment;
    User:               UserObject,               "skerry.dev/v1",                "user",               "users",               [],     CLUSTER,    dns_subdomain;
    Lease:              coordination::Lease,      "coordination.k8s.io/v1",       "lease",              "leases",              [],     NAMESPACED, dns_subdomain;

    ValidatingAdmissionPolicy: admission::ValidatingAdmissionPolicy, "admissionregistration.k8s.io/v1",
        "validatingadmissionpolicy", "validatingadmissionpolicies", [], CLUSTER, dns_subdomain;
    ValidatingAdmissionPolicyBinding: admission::ValidatingAdmissionPolicyBinding, "admissionregistration.k8s.io/v1",
        "validatingadmissionpolicybinding", "validatingadmissionpolicybindings", [], CLUSTER, dns_subdomain;
    CustomResourceDefinition: extensions::CustomResourceDefinition, "apiextensions.k8s.io/v1",
        "customresourcedefinition", "customresourcedefinitions", ["crd", "crds"], CLUSTER, dns_subdomain;

    DaemonSet:          apps::DaemonSet,          "apps/v1",  "daemonset",          "daemonsets",          ["ds"],  NAMESPACED, dns_subdomain;
    StatefulSet:        apps::StatefulSet,        "apps/v1",  "statefulset",        "statefulsets",        ["sts"], NAMESPACED, dns_label;
    ControllerRevision: apps::ControllerRevision, "apps/v1",  "controllerrevision", "controllerrevisions", [],      NAMESPACED, dns_subdomain;
    Job:                batch::Job,               "batch/v1", "job",                "jobs",                [],      NAMESPACED, dns_subdomain;
    CronJob:            batch::CronJob,           "batch/v1", "cronjob",            "cronjobs",            ["cj"],  NAMESPACED, dns_subdomain;
    HorizontalPodAutoscaler: autoscaling::HorizontalPodAutoscaler, "autoscaling/v2",
        "horizontalpodautoscaler", "horizontalpodautoscalers", ["hpa"], NAMESPACED, dns_subdomain;

    PersistentVolume:      core::PersistentVolume,      "v1",                   "persistentvolume",      "persistentvolumes",      ["pv"],     CLUSTER,    dns_subdomain;
    PersistentVolumeClaim: core::PersistentVolumeClaim, "v1",                   "persistentvolumeclaim", "persistentvolumeclaims", ["pvc"],    NAMESPACED, dns_subdomain;
    StorageClass:          storage::StorageClass,       "storage.k8s.io/v1",    "storageclass",          "storageclasses",         ["sc"],     CLUSTER,    dns_subdomain;
    PriorityClass:         scheduling::PriorityClass,   "scheduling.k8s.io/v1", "priorityclass",         "priorityclasses",        ["pc"],     CLUSTER,    dns_subdomain;
    PodDisruptionBudget:   policy::PodDisruptionBudget, "policy/v1",            "poddisruptionbudget",   "poddisruptionbudgets",   ["pdb"],    NAMESPACED, path_segment;
    ResourceQuota:         core::ResourceQuota,         "v1",                   "resourcequota",         "resourcequotas",         ["quota"],  NAMESPACED, dns_subdomain;
    LimitRange:            core::LimitRange,            "v1",                   "limitrange",            "limitranges",            ["limits"], NAMESPACED, dns_subdomain;
}

/// Kinds of Kubernetes, with their short names, that should not be mistaken for slips.
const UNSUPPORTED: &str = "APIService CertificateSigningRequest/csr CSIDriver IngressClass \
    MutatingWebhookConfiguration PodTemplate ReplicationController/rc RuntimeClass \
    ValidatingWebhookConfiguration";

const REMOVED_VERSIONS: &[&str] = &[
    "extensions/v1beta1",
    "apps/v1beta1",
    "apps/v1beta2",
    "networking.k8s.io/v1beta1",
    "rbac.authorization.k8s.io/v1beta1",
    "autoscaling/v2beta1",
    "autoscaling/v2beta2",
    "batch/v1beta1",
    "policy/v1beta1",
];

impl Kind {
    pub fn name(self) -> &'static str {
        self.row().name
    }

    pub fn singular(self) -> &'static str {
        self.row().singular
    }

    pub fn plural(self) -> &'static str {
        self.row().plural
    }

    pub fn short_names(self) -> &'static [&'static str] {
        self.row().short
    }

    /// Empty for the core group.
    pub fn group(self) -> &'static str {
        self.api_version().split_once('/').map_or("", |(group, _)| group)
    }

    pub fn api_version(self) -> &'static str {
        self.row().api_version
    }

    pub fn version(self) -> &'static str {
        self.api_version().rsplit('/').next().unwrap_or_default()
    }

    pub fn is_custom(self) -> bool {
        matches!(self, Kind::Custom(_))
    }

    /// As kubectl prints it before a name: `deployment.apps`, `pod`.
    pub fn qualified(self) -> String {
        self.in_group(self.singular())
    }

    /// The word with the kind's group after it: `deployments.apps`.
    pub fn in_group(self, word: &str) -> String {
        if self.group().is_empty() { word.to_owned() } else { format!("{word}.{}", self.group()) }
    }

    pub fn namespaced(self) -> bool {
        self.row().namespaced
    }

    /// For a custom kind, ask its [`crate::Resource`].
    pub fn has_status(self) -> bool {
        self.shape().field("status").is_some()
    }

    /// The JSON pointer to the template of the pods that it makes.
    pub fn pod_template(self) -> Option<&'static str> {
        use Kind::*;
        match self {
            ReplicaSet | Deployment | DaemonSet | StatefulSet | Job => Some("/spec/template"),
            CronJob => Some("/spec/jobTemplate/spec/template"),
            _ => None,
        }
    }

    pub(crate) fn name_rule(self) -> Rule {
        self.row().name_rule
    }

    pub fn from_plural(plural: &str) -> Option<Kind> {
        Self::ALL.iter().copied().find(|kind| kind.plural() == plural)
    }

    /// Reads a kind as people type it at kubectl: `po`, `Deployment`, `deployments.v1.apps`.
    pub fn from_alias(alias: &str) -> Result<Kind, Problem> {
        let lower = alias.to_lowercase();
        let (word, group) = lower.split_once('.').unwrap_or((&lower, ""));
        let named = Self::ALL.iter().copied().find(|kind| {
            word == kind.singular() || word == kind.plural() || kind.short_names().contains(&word)
        });
        let unknown = format!("the server doesn't have a resource type {}", quoted(alias));
        let message = match named {
            Some(kind) if kind.is_in(group) => return Ok(kind),
            Some(kind) => format!("{unknown}; did you mean {:?}?", kind.in_group(kind.plural())),
            None => unsupported(word).unwrap_or_else(|| {
                let words = Self::ALL.iter().flat_map(|kind| {
                    [kind.plural(), kind.singular()]
                        .into_iter()
                        .chain(kind.short_names().iter().copied())
                });
                match near_miss(word, words) {
                    Some(near) => format!("{unknown}; did you mean {near:?}?"),
                    None => format!("{unknown}; it has {}", listed(Kind::plural)),
                }
            }),
        };
        Err(Problem::new("", message))
    }

    /// Whether what follows the dot of an alias, `apps` or `v1.apps`, fits this kind.
    pub(crate) fn is_in(self, suffix: &str) -> bool {
        let versioned =
            suffix.strip_prefix(self.version()).map(|rest| rest.trim_start_matches('.'));
        suffix.is_empty() || suffix == self.group() || versioned == Some(self.group())
    }

    /// The kind that an object's `apiVersion` and `kind` name.
    pub fn of(object: &Value) -> Result<Kind, Problem> {
        let Some(fields) = object.as_object() else {
            return Err(Problem::new("", "expected an object with apiVersion, kind and metadata"));
        };
        let missing = |field: &str, advice: String| {
            let message = match near_miss(field, fields.keys().map(String::as_str)) {
                Some(found) if found != field => {
                    return Problem::new(
                        found,
                        format!("unknown field {}; did you mean {field:?}?", quoted(found)),
                    );
                }
                _ => format!("Required value: {advice}"),
            };
            Problem::new(field, message)
        };
        let Some(name) = object["kind"].as_str() else {
            return Err(missing(
                "kind",
                "every object names its kind, as in `kind: Deployment`".into(),
            ));
        };
        let Some(kind) = Self::ALL.iter().copied().find(|kind| kind.name() == name) else {
            return Err(Problem::new("kind", unknown_kind(name)));
        };
        let advice = format!("use `apiVersion: {}`", kind.api_version());
        let message = match object["apiVersion"].as_str() {
            Some(version) if version == kind.api_version() => return Ok(kind),
            Some(version) if REMOVED_VERSIONS.contains(&version) => {
                format!("{version} was removed from Kubernetes; for kind {kind}, {advice}")
            }
            Some(version) => {
                format!("there is no kind {kind} in version {}; {advice}", quoted(version))
            }
            None => return Err(missing("apiVersion", advice)),
        };
        Err(Problem::new("apiVersion", message))
    }

    /// The REST path of one object, or of a collection. The caller escapes `name`.
    pub fn path(self, namespace: Option<&str>, name: Option<&str>) -> String {
        let root = if self.group().is_empty() { "api" } else { "apis" };
        let scope = namespace
            .filter(|_| self.namespaced())
            .map(|namespace| format!("/namespaces/{namespace}"));
        let name = name.map(|name| format!("/{name}"));
        let (scope, name) = (scope.unwrap_or_default(), name.unwrap_or_default());
        format!("/{root}/{}{scope}/{}{name}", self.api_version(), self.plural())
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

fn listed(word: fn(Kind) -> &'static str) -> String {
    Kind::ALL.iter().map(|&kind| word(kind)).collect::<Vec<_>>().join(", ")
}

fn unknown_kind(name: &str) -> String {
    if name == "Kustomization" {
        return "a Kustomization is not an object; apply what `kubectl kustomize DIR` prints"
            .into();
    }
    unsupported(&name.to_lowercase()).unwrap_or_else(|| {
        let mut hint = did_you_mean(name, Kind::ALL.iter().map(|kind| kind.name()));
        if hint.is_empty() {
            hint = format!("; Skerry has {}", listed(Kind::name));
        }
        format!("unknown kind {}{hint}{}", quoted(name), lookalike_hint(name))
    })
}

fn unsupported(word: &str) -> Option<String> {
    UNSUPPORTED.split_whitespace().find_map(|entry| {
        let (name, short) = entry.split_once('/').unwrap_or((entry, entry));
        let lower = name.to_lowercase();
        let ending = word.strip_prefix(lower.trim_end_matches('y'));
        (word == short || matches!(ending, Some("" | "s" | "es" | "y" | "ies"))).then(|| {
            format!(
                "{name} is a Kubernetes kind that Skerry does not support; it has {}",
                listed(Kind::name)
            )
        })
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn reads_what_people_type() {
        for alias in ["deploy", "Deployment", "deployments.apps", "deployments.v1.apps"] {
            assert_eq!(Kind::from_alias(alias), Ok(Kind::Deployment), "{alias}");
        }
        assert_eq!(Kind::from_alias("images.skerry.dev"), Ok(Kind::Image));
        for (alias, hint) in [
            ("deploymnets", "did you mean \"deployments\""),
            ("deployments.extensions", "did you mean \"deployments.apps\""),
            ("rc", "ReplicationController is a Kubernetes kind that Skerry does not support"),
            ("runtimeclasses", "RuntimeClass is a Kubernetes kind"),
            ("zebras", "it has namespaces, nodes"),
        ] {
            let problem = Kind::from_alias(alias).unwrap_err();
            assert!(problem.message.contains(hint), "{problem}");
        }
    }

    #[test]
    fn explains_a_wrong_header() {
        for (object, want) in [
            (
                json!({"apiVersion": "apps/v1beta2", "kind": "Deployment"}),
                "apiVersion: apps/v1beta2 was removed",
            ),
            (json!({"apiVersion": "v1", "kind": "Deployment"}), "use `apiVersion: apps/v1`"),
            (json!({"apiversion": "v1", "kind": "Pod"}), "apiversion: unknown field"),
            (json!({"kind": "Pod"}), "apiVersion: Required value"),
            (json!({"apiVersion": "v1", "kind": "configmap"}), "did you mean \"ConfigMap\""),
            (json!({"apiVersion": "v1", "kind": "PodTemplate"}), "does not support"),
            (json!([]), "expected an object"),
        ] {
            let problem = Kind::of(&object).unwrap_err().to_string();
            assert!(problem.contains(want), "{problem}");
        }
    }

    #[test]
    fn paths_are_those_of_kubernetes() {
        assert_eq!(Kind::Pod.path(Some("a"), Some("b")), "/api/v1/namespaces/a/pods/b");
        assert_eq!(Kind::Deployment.path(None, None), "/apis/apps/v1/deployments");
        assert_eq!(Kind::Node.path(Some("a"), Some("b")), "/api/v1/nodes/b");
    }

    #[test]
    fn knows_which_kinds_have_a_status() {
        let without: Vec<_> = Kind::ALL.iter().copied().filter(|kind| !kind.has_status()).collect();
        assert!(without.contains(&Kind::Secret) && without.contains(&Kind::NetworkPolicy));
        assert!(!without.contains(&Kind::Pod) && !without.contains(&Kind::Ingress));
    }
}
