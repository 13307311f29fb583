//! A controller's connections to PostgreSQL, and what any controller may read there. Every call blocks.

use std::error::Error as _;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::CertificateDer;
use rustls::{ClientConfig, RootCertStore};
use tokio::runtime::Runtime;
use tokio_postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::sync::CancellationToken;

use super::StoreUrl;
use crate::store::StoreError;

/// Of the tables. The rows have a format of their own.
const FORMAT: i32 = 1;
/// `term` is a key, so that a write, which locks it as one, holds up a takeover and not a renewal.
const TABLES: &str = "
    SELECT pg_advisory_xact_lock(126875186688633);
    CREATE TABLE IF NOT EXISTS skerry_lease (
        single boolean PRIMARY KEY CHECK (single), format integer NOT NULL,
        term bigint NOT NULL UNIQUE, holder text NOT NULL, expires timestamptz NOT NULL);
    CREATE TABLE IF NOT EXISTS skerry_position (
        single boolean PRIMARY KEY CHECK (single),
        format bigint NOT NULL, epoch bigint NOT NULL, revision bigint NOT NULL);
    CREATE TABLE IF NOT EXISTS skerry_rows (name bytea PRIMARY KEY, content bytea NOT NULL);
    CREATE TABLE IF NOT EXISTS skerry_files (name text PRIMARY KEY, content bytea NOT NULL);
    INSERT INTO skerry_lease VALUES (true, 1, 0, '', '-infinity') ON CONFLICT DO NOTHING";
/// Whatever the server's default, nothing is acknowledged before it is durable.
const SETTINGS: &str = "SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') = 'off';
    SET default_transaction_isolation = 'read committed'; SET client_min_messages = warning";
/// A connection can die without a word.
pub(super) const ANSWER_WITHIN: Duration = Duration::from_secs(30);
/// For an image, or for all rows.
pub(super) const TRANSFER_WITHIN: Duration = Duration::from_secs(600);

/// `--store` and `--store-ca`.
#[derive(Clone)]
pub struct SharedStore {
    pub url: StoreUrl,
    /// Without it, the system's roots are trusted.
    pub ca_file: Option<PathBuf>,
}

/// Three, so that an image holds up no commit, and a commit no renewal. After an error, connect anew.
pub(crate) struct Link {
    pub(super) lease: Arc<Client>,
    pub(super) rows: Client,
    pub(super) files: Client,
    pub(super) driver: Driver,
    /// Cancelled when any of them has ended.
    pub(crate) broken: CancellationToken,
}

/// A thread of its own, since a fleet that returns keeps the others busy for longer than a lease.
pub(super) struct Driver(Option<Runtime>);

pub(super) fn failure(error: tokio_postgres::Error) -> StoreError {
    let causes = std::iter::successors(error.source(), |it| (*it).source());
    let text = causes.fold(error.to_string(), |text, cause| format!("{text}: {cause}"));
    // A login, a database's name, a privilege, and a certificate.
    let is_refusal =
        error.code().is_some_and(|it| {
            ["28", "3D", "3F", "42"].iter().any(|class| it.code().starts_with(class))
        }) || ["invalid peer certificate", "does not support TLS", "invalid configuration"]
            .iter()
            .any(|it| text.contains(it));
    if is_refusal {
        StoreError::Refused(text)
    } else {
        StoreError::Io(format!("PostgreSQL: {text}"))
    }
}

impl Driver {
    pub(super) fn spawn(&self, task: impl Future<Output: Send> + Send + 'static) {
        self.0.as_ref().map(|runtime| runtime.spawn(task));
    }

    /// By way of a thread, so that the caller may be within any runtime.
    pub(super) fn wait<T: Send>(
        &self,
        limit: Duration,
        work: impl Future<Output = Result<T, StoreError>> + Send,
    ) -> Result<T, StoreError> {
        let run =
            || self.0.as_ref()?.block_on(async { tokio::time::timeout(limit, work).await.ok() });
        let outcome = std::thread::scope(|scope| {
            std::thread::Builder::new()
                .spawn_scoped(scope, run)
                .map(|thread| thread.join().ok().flatten())
        });
        outcome?.unwrap_or_else(|| {
            Err(StoreError::Io(format!("PostgreSQL has not answered in {} s", limit.as_secs())))
        })
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}

fn tls(store: &SharedStore) -> Result<MakeRustlsConnect, Box<dyn std::error::Error>> {
    let mut roots = RootCertStore::empty();
    match &store.ca_file {
        Some(path) => {
            let certificates = skerry_io::certificates_from_pem(&std::fs::read(path)?)?;
            certificates.into_iter().try_for_each(|der| roots.add(CertificateDer::from(der)))?;
        }
        None => roots = skerry_io::system_roots(),
    }
    let config = ClientConfig::builder_with_provider(skerry_io::crypto_provider())
        .with_safe_default_protocol_versions()?;
    Ok(MakeRustlsConnect::new(config.with_root_certificates(roots).with_no_client_auth()))
}

impl Link {
    /// Makes the tables if they are missing.
    pub(crate) fn connect(store: &SharedStore) -> Result<Self, StoreError> {
        let tls = tls(store)
            .map_err(|why| StoreError::Refused(format!("cannot use --store-ca: {why}")))?;
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let driver =
            Driver(Some(builder.worker_threads(1).thread_name("postgres").enable_all().build()?));
        let reach = |host: Config| {
            let broken = CancellationToken::new();
            let connect = async || {
                let (client, connection) = host.connect(tls.clone()).await.map_err(failure)?;
                let guard = broken.clone().drop_guard();
                driver.spawn(async move { (connection.await, drop(guard)) });
                client.batch_execute(SETTINGS).await.map_err(failure).map(|()| client)
            };
            let all = async { tokio::try_join!(connect(), connect(), connect()) };
            driver.wait(store.url.patience(), all).map(|clients| (clients, broken))
        };
        let none = Err(StoreError::Refused("it has no host".into()));
        let (clients, broken) =
            store.url.each_host().fold(none, |earlier, host| earlier.or_else(|_| reach(host)))?;
        let (lease, rows, files) = driver.wait(ANSWER_WITHIN, async {
            clients.0.batch_execute(TABLES).await.map_err(failure)?;
            let row = clients
                .0
                .query_one("SELECT format FROM skerry_lease", &[])
                .await
                .map_err(failure)?;
            match row.try_get(0).map_err(failure)? {
                FORMAT => Ok(clients),
                other => Err(StoreError::Refused(format!(
                    "its tables have format {other}; run a later release"
                ))),
            }
        })?;
        Ok(Self { lease: Arc::new(lease), rows, files, driver, broken })
    }

    /// The names of the files, with this start taken off.
    pub(crate) fn names(&self, prefix: &str) -> Result<Vec<String>, StoreError> {
        self.driver.wait(ANSWER_WITHIN, async {
            let query =
                "SELECT substr(name, length($1) + 1) FROM skerry_files WHERE starts_with(name, $1)";
            let rows = self.files.query(query, &[&prefix]).await.map_err(failure)?;
            rows.iter().map(|row| row.try_get(0).map_err(failure)).collect()
        })
    }

    pub(in crate::store) fn row(&self, name: &str) -> Result<Option<Vec<u8>>, StoreError> {
        self.content("SELECT content FROM skerry_rows WHERE name = convert_to($1, 'UTF8')", name)
    }

    pub(crate) fn file(&self, name: &str) -> Result<Option<Vec<u8>>, StoreError> {
        self.content("SELECT content FROM skerry_files WHERE name = $1", name)
    }

    fn content(&self, query: &str, name: &str) -> Result<Option<Vec<u8>>, StoreError> {
        self.driver.wait(TRANSFER_WITHIN, async {
            let row = self.files.query_opt(query, &[&name]).await;
            row.and_then(|row| row.map(|it| it.try_get(0)).transpose()).map_err(failure)
        })
    }
}
