//! A controller that shares its store: it waits for the lease, and keeps its data directory a copy of the
//! database's files, so that it can take over quickly.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use skerry_io::files;
use skerry_protocol::Digest;

use crate::authority::Authority;
use crate::data_dir::{AGENTS, DataDir, IMAGES, KEYS, at};
use crate::error::StartError;
use crate::images::Blobs;
use crate::store::{Link, SECRETS_KEY, SharedStore, StoreError, Term};

const ASK_EVERY: Duration = Duration::from_millis(250);
const COPY_EVERY: Duration = Duration::from_secs(10);
const REDIAL_AFTER: Duration = Duration::from_secs(1);

struct Standby {
    dir: DataDir,
    store: SharedStore,
    secrets_key: Option<PathBuf>,
    link: Option<Arc<Link>>,
    copied: Option<Instant>,
}

/// Resolves once this controller leads. A database that is away is waited for.
pub(crate) async fn wait(
    dir: DataDir,
    store: SharedStore,
    secrets_key: Option<PathBuf>,
) -> Result<DataDir, StartError> {
    let (mut standby, mut said) =
        (Standby { dir, store, secrets_key, link: None, copied: None }, String::new());
    loop {
        let attempt = tokio::task::spawn_blocking(move || (standby.attempt(), standby));
        let outcome;
        (outcome, standby) = attempt.await.map_err(|_| StartError::Stopped)?;
        let (news, pause) = match outcome {
            Ok(true) => return Ok(standby.dir),
            Ok(false) => ("standing by, since another controller leads".to_owned(), ASK_EVERY),
            Err(StartError::Store { source, .. }) if source.may_pass() => {
                (standby.link, standby.dir.term) = (None, None);
                (format!("cannot use the store, and will keep trying: {source}"), REDIAL_AFTER)
            }
            Err(error) => return Err(error),
        };
        if said != news {
            tracing::info!("{news}");
            said = news;
        }
        tokio::time::sleep(pause).await;
    }
}

impl Standby {
    /// Returns whether it leads.
    fn attempt(&mut self) -> Result<bool, StartError> {
        self.link.take_if(|link| link.broken.is_cancelled());
        let link = match &self.link {
            Some(link) => link.clone(),
            None => self.link.insert(self.dir.connect(&self.store)?).clone(),
        };
        // First, so that one which is set up wrongly says so now, and not when it is needed.
        if self.copied.is_none_or(|at| at.elapsed() > COPY_EVERY) {
            // Any other key has just come from the database.
            if self.dir.copy_files(&link)? && self.secrets_key.is_some() {
                let location = self.dir.locate_store(self.secrets_key.as_deref());
                location.check_key(&link).map_err(|error| self.dir.store_error(error))?;
            }
            self.copied = Some(Instant::now());
        }
        let Some(term) = self.dir.lead(&link)? else { return Ok(false) };
        if !self.dir.copy_files(&link)? {
            self.dir.found(&term)?;
        }
        tracing::info!(term = term.number, "this controller leads");
        Ok(true)
    }
}

impl DataDir {
    pub(crate) fn connect(&mut self, store: &SharedStore) -> Result<Arc<Link>, StartError> {
        if self.store.exists() {
            return Err(StartError::OwnStore);
        }
        self.store_name = store.url.to_string().into();
        Link::connect(store).map(Arc::new).map_err(|error| self.store_error(error))
    }

    /// `None` while another controller leads.
    pub(crate) fn lead(&mut self, link: &Arc<Link>) -> Result<Option<Arc<Term>>, StartError> {
        let holder = format!(
            "{}:{}",
            rustix::system::uname().nodename().to_string_lossy(),
            self.root.display()
        );
        self.term =
            Term::take(link, &holder).map_err(|error| self.store_error(error))?.map(Arc::new);
        Ok(self.term.clone())
    }

    fn found(&self, term: &Term) -> Result<(), StartError> {
        let failed = |error| self.store_error(error);
        // A restore writes the keys last.
        if term.position().map_err(failed)?.is_some() {
            return Err(StartError::UnfinishedRestore);
        }
        let keys = Authority::found()
            .map_err(|source| StartError::Keys { path: self.keys.clone(), source })?;
        term.put_file(KEYS, &keys).map_err(failed)?;
        self.copy_files(&term.link).map(drop)
    }

    /// Returns whether the database holds a cluster.
    pub(crate) fn copy_files(&self, link: &Link) -> Result<bool, StartError> {
        let (failed, own) =
            (|error| self.store_error(error), Authority::open(&self.keys, false).ok());
        let Some(keys) = link.file(KEYS).map_err(failed)? else {
            // An empty store would have the devices locked out, and these keys written over.
            return if own.is_some() {
                Err(StartError::OtherStore("no cluster"))
            } else {
                Ok(false)
            };
        };
        let shared = Authority::read(keys.clone())
            .map_err(|source| StartError::Keys { path: self.store_name.clone(), source })?;
        if own.is_some_and(|own| own.cluster != shared.cluster) {
            return Err(StartError::OtherStore("another cluster"));
        }
        let secrets_key = link.file(SECRETS_KEY).map_err(failed)?;
        for (path, content) in [
            (&self.shared_mark, Some(b"1\n".to_vec())),
            (&self.keys, Some(keys)),
            (&self.secrets_key, secrets_key),
        ] {
            if let Some(content) = content.filter(|it| fs::read(path).ok().as_ref() != Some(it)) {
                files::write_private(path, &content).map_err(at(path))?;
            }
        }
        [IMAGES, AGENTS]
            .iter()
            .try_for_each(|folder| copy_blobs(link, &self.root, folder))
            .map_err(failed)?;
        Ok(true)
    }
}

fn copy_blobs(link: &Link, root: &Path, folder: &str) -> Result<(), StoreError> {
    let (blobs, prefix) = (Blobs::open(&root.join(folder))?, format!("{folder}/"));
    let mut missing =
        BTreeSet::from_iter(link.names(&prefix)?.iter().filter_map(|it| Digest::from_hex(it)));
    blobs.list()?.iter().filter(|it| !missing.remove(it)).for_each(|gone| blobs.remove(gone));
    for digest in missing {
        if let Some(content) = link.file(&format!("{prefix}{}", digest.hex()))? {
            files::write_private(&blobs.path(&digest), &content)?;
        }
    }
    Ok(())
}
