use rustls::RootCertStore;
use skerry_io::{EMBEDDED_BROKER_NAME, anchor_hint};
use skerry_protocol::encode;
use tokio_rustls::TlsAcceptor;

use super::*;

fn founded() -> (tempfile::TempDir, std::path::PathBuf, Authority) {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("keys");
    let authority = Authority::open(&path, true).unwrap();
    (dir, path, authority)
}

/// Whether a client that trusts only this CA takes the server for `name`.
async fn passes(server: &TlsAcceptor, ca: &ClusterKeys, name: &'static str, hints: bool) -> bool {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(ca.ca_pem.as_bytes()).unwrap()).unwrap();
    let mut client = rustls::ClientConfig::builder_with_provider(skerry_io::crypto_provider())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    client.alpn_protocols.extend(hints.then(|| anchor_hint(&anchor_of(ca).unwrap())));
    let client = tokio_rustls::TlsConnector::from(Arc::new(client));
    let (near, far) = tokio::io::duplex(1 << 16);
    tokio::join!(client.connect(name.try_into().unwrap(), near), server.accept(far)).0.is_ok()
}

#[tokio::test]
async fn the_door_cannot_pass_for_the_broker_whatever_it_is_called() {
    let (_dir, _, authority) = founded();
    let ca = &authority.public_keys()[0];
    let names = ["fleet.example", "Broker.Skerry.Invalid", "*.skerry.invalid"];
    let door = authority.door_tls(names.map(str::to_owned).into()).unwrap();
    assert!(passes(&door, ca, "fleet.example", false).await);
    assert!(!passes(&door, ca, EMBEDDED_BROKER_NAME, false).await);
    let broker = authority.broker_tls(Vec::new()).unwrap();
    assert!(passes(&broker, ca, EMBEDDED_BROKER_NAME, false).await);
}

#[tokio::test]
async fn every_ca_holds_until_it_is_retired_and_then_only_for_a_client_that_can_catch_up() {
    let (_dir, path, authority) = founded();
    let broker = authority.broker_tls(Vec::new()).unwrap();
    (0..2).for_each(|_| authority.change(&path, Change::Rotate).unwrap());
    let cas = authority.public_keys();
    let trusting = async |hints| {
        let each = cas.iter().map(|ca| passes(&broker, ca, EMBEDDED_BROKER_NAME, hints));
        futures::future::join_all(each).await
    };
    assert_eq!([trusting(false).await, trusting(true).await], [[true; 3]; 2]);
    authority.change(&path, Change::Retire).unwrap();
    assert_eq!([trusting(false).await, trusting(true).await], [[true, false, false], [true; 3]]);
}

#[test]
fn keys_are_made_once_and_never_silently_again() {
    let (dir, path, first) = founded();
    let elsewhere = Authority::open(&dir.path().join("none"), false);
    assert!(matches!(elsewhere, Err(AuthorityError::Missing)));
    assert_eq!(Authority::open(&path, true).unwrap().cluster, first.cluster);

    let mut bytes = std::fs::read(&path).unwrap();
    bytes[20] ^= 1;
    std::fs::write(&path, bytes).unwrap();
    assert!(matches!(Authority::open(&path, true), Err(AuthorityError::Damaged)));
}

#[test]
fn a_change_counts_only_once_it_is_on_the_disk_and_generations_are_bounded() {
    let (dir, path, authority) = founded();
    assert!(authority.change(&dir.path().join("no/such"), Change::Rotate).is_err());
    assert_eq!(authority.generation(), 1);
    (1..MAX_GENERATIONS).for_each(|_| authority.change(&path, Change::Rotate).unwrap());
    assert!(matches!(authority.change(&path, Change::Rotate), Err(AuthorityError::TooMany)));
    authority.change(&path, Change::Retire).unwrap();
    authority.change(&path, Change::Rotate).unwrap();
    let reopened = Authority::open(&path, false).unwrap();
    assert_eq!((reopened.generation(), reopened.generations().len()), (17, MAX_GENERATIONS));
    assert_eq!((reopened.signers().len(), reopened.cluster), (2, authority.cluster));
}

#[test]
fn a_file_of_the_first_format_is_the_first_generation() {
    let (_dir, _, authority) = founded();
    let Stored { founded, generations, admin } = authority.ring().stored.clone();
    let it = &generations[0];
    let body = encode(&(
        (founded.name, &it.session_key, it.signing_seed, &it.ca_name, &it.ca_key_pem, &it.ca_pem),
        (admin.key, admin.tls_key_pem, admin.certificate_pem),
    ));
    let old = Authority::read([&body[..], &Digest::of(&body).0].concat()).unwrap();
    assert_eq!((&old.cluster, old.public_keys()), (&authority.cluster, authority.public_keys()));
    assert_eq!(old.admin().credential, authority.admin().credential);
}
