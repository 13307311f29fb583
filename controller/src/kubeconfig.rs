//! `admin.conf`: a kubeconfig, with what the MQTT door needs under `extensions`.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rcgen::KeyPair;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use serde_json::{Value, json};
use skerry_io::{BrokerUrl, ClientCertificate, Credentials, Login, repin};
use skerry_objects::manifest;
use skerry_protocol::enrol::{BrokerAccess, Cluster, Trust};
use skerry_protocol::keys::{PublicKey, SecretKey, TlsKey, VerifyingKey};
use skerry_protocol::rotation::ClusterKeys;
use skerry_protocol::{Identity, UserName, decode, encode};

use crate::authority::{Authority, User};
use crate::json::Json;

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

/// Whom [`Kubeconfig::for_user`] writes for.
pub struct NewUser {
    pub name: UserName,
    pub key: SecretKey,
    pub tls_key: TlsKey,
    pub certificate_pem: String,
    pub namespace: Option<String>,
    /// These two replace the addresses that are copied.
    pub server: Option<String>,
    pub broker: Option<BrokerUrl>,
}

/// The administrator's.
pub(crate) fn write(authority: &Authority, broker: &BrokerAccess, server: &str) -> String {
    let (cluster, trust) = authority.pins(&broker.trust);
    let door = json!({ "version": FORMAT, "cluster": cluster.name.as_str(), "broker": broker.url });
    let mut entry = json!({ "server": server });
    pin(&mut entry, door, (&cluster, &trust), &authority.ca_pem());
    let User { name, key, certificate_pem, tls_key_pem, .. } = &authority.admin();
    let login = login(name, key, certificate_pem, tls_key_pem);
    document((cluster.name.as_str(), entry), (name, login), None)
}

/// Sets all that a cluster's entry says of its keys.
fn pin(entry: &mut Value, mut door: Value, (cluster, trust): (&Cluster, &Trust), ca_pem: &str) {
    door.set("broker-trust", STANDARD.encode(encode(trust)).into());
    door.set("session-key", STANDARD.encode(cluster.session_key.0).into());
    door.set("signing-key", STANDARD.encode(cluster.signing_key.0).into());
    let others = entry["extensions"].items().iter().filter(|it| it["name"] != EXTENSION);
    let all = others.chain(extensions(door).items()).cloned().collect();
    entry.set("extensions", all);
    entry.set("certificate-authority", Value::Null);
    entry.set("certificate-authority-data", STANDARD.encode(ca_pem).into());
}

fn extensions(extension: Value) -> Value {
    json!([{ "name": EXTENSION, "extension": extension }])
}

fn login(name: &UserName, key: &SecretKey, certificate_pem: &str, tls_key_pem: &str) -> Value {
    json!({
        "client-certificate-data": STANDARD.encode(certificate_pem),
        "client-key-data": STANDARD.encode(tls_key_pem),
        "extensions": extensions(json!({
            "version": FORMAT,
            "user": name.as_str(),
            "key": STANDARD.encode(key.0),
        })),
    })
}

fn document(
    (name, cluster): (&str, Value),
    (user, login): (&UserName, Value),
    namespace: Option<&str>,
) -> String {
    let user = format!("{user}@{name}");
    let mut context = json!({ "cluster": name, "user": user });
    context.set("namespace", namespace.into());
    manifest::to_yaml(&json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": user,
        "contexts": [{ "name": user, "context": context }],
        "clusters": [{ "name": name, "cluster": cluster }],
        "users": [{ "name": user, "user": login }],
    }))
}

fn read(bytes: &[u8]) -> Result<Value, KubeconfigError> {
    let documents =
        manifest::parse(bytes).map_err(|error| KubeconfigError::Unreadable(error.to_string()))?;
    Ok(documents.into_iter().next().map(|document| document.value).unwrap_or_default())
}

impl Kubeconfig {
    /// A kubeconfig for another user of the cluster that a context of `own` names.
    pub fn for_user(
        own: &[u8],
        context: Option<&str>,
        user: &NewUser,
    ) -> Result<String, KubeconfigError> {
        let config = &read(own)?;
        let context_name = context.map_or_else(|| text(config, "current-context"), Ok)?;
        let name = text(entry(&config["contexts"], "context", context_name)?, "cluster")?;
        let mut cluster = entry(&config["clusters"], "cluster", name)?.clone();
        let mut door = extension(&cluster, context_name)?.clone();
        door["broker"] = match &user.broker {
            Some(url) => url.expose().into(),
            // Without its password, which at an outside broker is the controller's.
            None => {
                let url = text(&door, "broker")?.parse::<BrokerUrl>();
                url.map_err(damaged("broker"))?.to_string().into()
            }
        };
        cluster["extensions"] = extensions(door);
        if let Some(server) = &user.server {
            cluster["server"] = server.as_str().into();
        }
        let tls_key = KeyPair::try_from(&user.tls_key.0[..]).map_err(damaged("client-key-data"))?;
        let login = login(&user.name, &user.key, &user.certificate_pem, &tls_key.serialize_pem());
        Ok(document((name, cluster), (&user.name, login), user.namespace.as_deref()))
    }

    /// `own` with the cluster's keys of today, which come the newest first.
    pub fn with_keys(
        own: &[u8],
        context: Option<&str>,
        keys: &[ClusterKeys],
    ) -> Result<String, KubeconfigError> {
        let Credentials { mut cluster, mut broker, .. } = Self::parse(own, context)?.credentials;
        let newest = keys.first().ok_or(KubeconfigError::Field("session-key"))?;
        repin(&mut cluster, &mut broker.trust, newest).map_err(damaged("broker-trust"))?;
        let ca_pem: String = keys.iter().map(|keys| keys.ca_pem.as_str()).collect();
        let (old, mut new) = (&read(own)?, read(own)?);
        let context_name = context.map_or_else(|| text(old, "current-context"), Ok)?;
        let name = text(entry(&old["contexts"], "context", context_name)?, "cluster")?;
        let door = extension(entry(&old["clusters"], "cluster", name)?, context_name)?;
        let mut clusters = new["clusters"].as_array_mut().into_iter().flatten();
        if let Some(found) = clusters.find(|it| it["name"] == name) {
            pin(&mut found["cluster"], door.clone(), (&cluster, &broker.trust), &ca_pem);
        }
        Ok(manifest::to_yaml(&new))
    }

    /// Reads the named context, or else the current one.
    pub fn parse(bytes: &[u8], context: Option<&str>) -> Result<Self, KubeconfigError> {
        let config = &read(bytes)?;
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
            detour: Default::default(),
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_user_gets_the_cluster_but_no_secret_of_the_first() {
        let dir = tempfile::tempdir().unwrap();
        let authority = Authority::open(&dir.path().join("keys"), true).unwrap();
        let url = "mqtts://hub:sesame@broker.example:8883".into();
        let broker = BrokerAccess { url, trust: Trust::System };
        let own = write(&authority, &broker, "https://127.0.0.1:6443");
        let tls_key = TlsKey::generate().unwrap();
        let certificate = authority.client_certificate("ann", &tls_key.public().unwrap()).unwrap();
        let user = NewUser {
            name: "ann".parse().unwrap(),
            key: SecretKey::generate().unwrap(),
            tls_key: tls_key.clone(),
            certificate_pem: certificate.pem(),
            namespace: Some("shop".into()),
            server: None,
            broker: None,
        };
        let written = Kubeconfig::for_user(own.as_bytes(), None, &user).unwrap();
        let Kubeconfig { credentials, namespace } =
            Kubeconfig::parse(written.as_bytes(), None).unwrap();
        assert_eq!(namespace, user.namespace);
        assert_eq!(credentials.cluster, authority.cluster);
        assert_eq!(credentials.broker.url, "mqtts://broker.example:8883");
        assert_eq!(credentials.identity, Identity::User(user.name));
        assert!(matches!(credentials.login, Login::Certificate(it) if it.key == tls_key));
        assert!(!written.contains(&STANDARD.encode(authority.admin().key.0)));
    }
}
