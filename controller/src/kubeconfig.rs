//! `admin.conf`: a kubeconfig, with what the MQTT door needs under `extensions`.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use serde_json::{Value, json};
use skerry_io::{ClientCertificate, Credentials, Login};
use skerry_objects::manifest;
use skerry_protocol::enrol::{BrokerAccess, Cluster, Trust};
use skerry_protocol::keys::{PublicKey, SecretKey, TlsKey, VerifyingKey};
use skerry_protocol::{Identity, decode, encode};

use crate::authority::{Authority, User};

const EXTENSION: &str = "skerry.dev/mqtt";
const FORMAT: u64 = 1;

#[derive(Debug, thiserror::Error)]
pub enum KubeconfigError {
    #[error("{0}")]
    Unreadable(String),
    #[error("it has no {0} named {1:?}")]
    NoEntry(&'static str, String),
    #[error("its context {0:?} is not a Skerry cluster: it has no {EXTENSION} extension")]
    NotSkerry(String),
    #[error(
        "its {EXTENSION} extension has version {0}, and this release reads version {FORMAT}; upgrade skerry"
    )]
    Format(Value),
    #[error("its field {0} is missing or damaged")]
    Field(&'static str),
}

/// One context of a kubeconfig.
#[derive(Debug, Clone)]
pub struct Kubeconfig {
    pub credentials: Credentials,
    pub namespace: Option<String>,
}

pub(crate) fn write(
    authority: &Authority,
    grantee: &User,
    broker: &BrokerAccess,
    server: &str,
) -> String {
    let Authority { cluster, ca_pem, .. } = authority;
    let (name, user) = (cluster.name.as_str(), format!("{}@{}", grantee.name, cluster.name));
    let extensions = |extension: Value| json!([{ "name": EXTENSION, "extension": extension }]);
    manifest::to_yaml(&json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": user,
        "contexts": [{ "name": user, "context": { "cluster": name, "user": user } }],
        "clusters": [{ "name": name, "cluster": {
            "server": server,
            "certificate-authority-data": STANDARD.encode(ca_pem),
            "extensions": extensions(json!({
                "version": FORMAT,
                "cluster": name,
                "broker": broker.url,
                "broker-trust": STANDARD.encode(encode(&broker.trust)),
                "session-key": STANDARD.encode(cluster.session_key.0),
                "signing-key": STANDARD.encode(cluster.signing_key.0),
            })),
        }}],
        "users": [{ "name": user, "user": {
            "client-certificate-data": STANDARD.encode(&grantee.certificate_pem),
            "client-key-data": STANDARD.encode(&grantee.tls_key_pem),
            "extensions": extensions(json!({
                "version": FORMAT,
                "user": grantee.name.as_str(),
                "key": STANDARD.encode(grantee.key.0),
            })),
        }}],
    }))
}

impl Kubeconfig {
    /// Reads the named context, or else the current one.
    pub fn parse(bytes: &[u8], context: Option<&str>) -> Result<Self, KubeconfigError> {
        let documents = manifest::parse(bytes)
            .map_err(|error| KubeconfigError::Unreadable(error.to_string()))?;
        let config = documents.first().map_or(&Value::Null, |document| &document.value);
        let context_name = context.map_or_else(|| text(config, "current-context"), Ok)?;
        let context = entry(&config["contexts"], "context", context_name)?;
        let cluster = entry(&config["clusters"], "cluster", text(context, "cluster")?)?;
        let user = entry(&config["users"], "user", text(context, "user")?)?;
        let extension = |holder| extension(holder, context_name);
        let (door, login) = (extension(cluster)?, extension(user)?);

        let certificate = CertificateDer::from_pem_slice(&binary(user, "client-certificate-data")?);
        let tls_key = PrivatePkcs8KeyDer::from_pem_slice(&binary(user, "client-key-data")?);
        let trust = decode::<Trust>(&binary(door, "broker-trust")?);
        let credentials = Credentials {
            cluster: Cluster {
                name: text(door, "cluster")?.parse().map_err(damaged("cluster"))?,
                session_key: PublicKey(key(door, "session-key")?),
                signing_key: VerifyingKey(key(door, "signing-key")?),
            },
            broker: BrokerAccess {
                url: text(door, "broker")?.to_owned(),
                trust: trust.map_err(damaged("broker-trust"))?,
            },
            identity: Identity::User(text(login, "user")?.parse().map_err(damaged("user"))?),
            key: SecretKey(key(login, "key")?),
            login: Login::Certificate(ClientCertificate {
                der: certificate.map_err(damaged("client-certificate-data"))?.to_vec(),
                key: TlsKey(
                    tls_key.map_err(damaged("client-key-data"))?.secret_pkcs8_der().to_vec(),
                ),
            }),
        };
        Ok(Self { credentials, namespace: text(context, "namespace").ok().map(str::to_owned) })
    }
}

/// A kubeconfig's lists hold `{name, <what>}` pairs.
fn entry<'a>(
    list: &'a Value,
    what: &'static str,
    name: &str,
) -> Result<&'a Value, KubeconfigError> {
    let found = list.as_array().into_iter().flatten().find(|entry| entry["name"] == name);
    found.map(|entry| &entry[what]).ok_or_else(|| KubeconfigError::NoEntry(what, name.to_owned()))
}

fn extension<'a>(holder: &'a Value, context: &str) -> Result<&'a Value, KubeconfigError> {
    let found = entry(&holder["extensions"], "extension", EXTENSION);
    let extension = found.map_err(|_| KubeconfigError::NotSkerry(context.to_owned()))?;
    if extension["version"] == FORMAT {
        Ok(extension)
    } else {
        Err(KubeconfigError::Format(extension["version"].clone()))
    }
}

fn damaged<E>(field: &'static str) -> impl FnOnce(E) -> KubeconfigError {
    move |_| KubeconfigError::Field(field)
}

fn text<'a>(holder: &'a Value, field: &'static str) -> Result<&'a str, KubeconfigError> {
    holder[field].as_str().filter(|text| !text.is_empty()).ok_or(KubeconfigError::Field(field))
}

fn binary(holder: &Value, field: &'static str) -> Result<Vec<u8>, KubeconfigError> {
    STANDARD.decode(text(holder, field)?).map_err(damaged(field))
}

fn key(holder: &Value, field: &'static str) -> Result<[u8; 32], KubeconfigError> {
    binary(holder, field)?.try_into().map_err(damaged(field))
}
