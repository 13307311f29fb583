//! Users, service accounts, roles, their bindings and admission policies.

mod policy;
mod rbac;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;
use skerry_protocol::UserName;

use crate::problem::{Field, Report};
use crate::{Kind, names};

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(rename = "User", rename_all = "camelCase")]
#[expect(dead_code, reason = "only its shape is read")]
pub(crate) struct UserObject {
    api_version: Option<String>,
    kind: Option<String>,
    metadata: Option<ObjectMeta>,
    spec: Option<UserSpec>,
    status: Option<UserStatus>,
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
#[expect(dead_code, reason = "only its shape is read")]
struct UserSpec {
    groups: Option<Vec<String>>,
    session_key: Option<String>,
    tls_key: Option<String>,
}

#[derive(Deserialize, schemars::JsonSchema)]
#[expect(dead_code, reason = "only its shape is read")]
struct UserStatus {
    certificate: Option<String>,
}

pub(super) fn defaults(kind: Kind, object: &mut Value) {
    match kind {
        Kind::RoleBinding | Kind::ClusterRoleBinding => rbac::binding_defaults(object),
        Kind::ValidatingAdmissionPolicy => policy::defaults(object),
        Kind::ValidatingAdmissionPolicyBinding => policy::binding_defaults(object),
        _ => {}
    }
}

/// `old` is the stored object, on an update.
pub(super) fn check(kind: Kind, object: &Field, old: Option<&Value>, report: &mut Report) {
    match kind {
        Kind::User => user(object, report),
        Kind::Secret if object.get("type").text() == "kubernetes.io/service-account-token" => {
            let annotations = object.get("metadata").get("annotations");
            report.demand(
                &annotations.entry("kubernetes.io/service-account.name"),
                names::dns_subdomain,
            );
        }
        Kind::Role | Kind::ClusterRole => rbac::check_role(kind, object, report),
        Kind::RoleBinding | Kind::ClusterRoleBinding => {
            rbac::check_binding(kind, object, old, report)
        }
        Kind::ValidatingAdmissionPolicy => policy::check(&object.get("spec"), report),
        Kind::ValidatingAdmissionPolicyBinding => {
            policy::check_binding(&object.get("spec"), report)
        }
        _ => {}
    }
}

fn user(user: &Field, report: &mut Report) {
    let (name, spec) = (user.get("metadata").get("name"), user.get("spec"));
    match name.text().parse::<UserName>() {
        Ok(_) if name.text() == "admin" => report.invalid(&name, "is the user of admin.conf"),
        Ok(_) => {}
        Err(error) => report.error(&name.path, format!("Invalid value: {error}")),
    }
    for group in spec.get("groups").items() {
        report.check(&group, names::one_line);
        if group.text().is_empty() {
            report.missing(&group, "a group has a name");
        }
    }
    report.demand(&spec.get("sessionKey"), |key| match STANDARD.decode(key) {
        Ok(key) if key.len() == 32 => Ok(()),
        _ => Err("must be an X25519 public key in base64; `skerry user create` makes one"),
    });
    report.demand(&spec.get("tlsKey"), |key| match STANDARD.decode(key) {
        Ok(key) if key.len() == 65 && key[0] == 4 => Ok(()),
        _ => Err("must be an uncompressed P-256 point in base64; `skerry user create` makes one"),
    });
}

/// Demands a list with something in it.
fn demand_items(list: &Field, why: &str, report: &mut Report) {
    if list.items().next().is_none() {
        report.missing(list, why);
    }
}
