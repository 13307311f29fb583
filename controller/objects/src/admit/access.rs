//! Service accounts, roles, their bindings and admission policies.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;

use crate::Kind;
use crate::problem::{Field, Report};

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

pub(super) fn defaults(_kind: Kind, _object: &mut Value) {}

/// `old` is the stored object, on an update.
pub(super) fn check(_kind: Kind, _object: &Field, _old: Option<&Value>, _report: &mut Report) {}
