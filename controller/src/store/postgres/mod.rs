//! A store that several controllers share. One of them leads, for a [`Term`].
//!
//! Each write is one statement, which takes effect only while the lease row has the writer's term. So the
//! database refuses a deposed leader whatever that one believes, and a leader that freezes holds no lock.

mod link;
mod url;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::TryStreamExt;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_postgres::Client;
use tokio_postgres::types::{ToSql, Type};
use tokio_util::sync::CancellationToken;

pub(crate) use self::link::Link;
pub use self::link::SharedStore;
use self::link::{ANSWER_WITHIN, TRANSFER_WITHIN, failure};
pub use self::url::{StoreUrl, StoreUrlError};
use super::StoreError;

/// By the database's clock, so the controllers' need not agree.
const TAKE: &str =
    "UPDATE skerry_lease SET term = term + 1, holder = $1, expires = clock_timestamp() + '5 s'
    WHERE expires < clock_timestamp() RETURNING term";
const RENEW: &str = "UPDATE skerry_lease SET expires = clock_timestamp() + '5 s' WHERE term = $1 AND expires > '-infinity'";
const RESIGN: &str = "UPDATE skerry_lease SET expires = '-infinity' WHERE term = $1";
const RENEW_EVERY: Duration = Duration::from_millis(500);
/// From asking for a renewal. It is less than the lease, so a leader stops answering before another starts.
const TRUSTED_FOR: Duration = Duration::from_millis(4500);
const RESIGN_WITHIN: Duration = Duration::from_secs(1);

const COMMIT: &str = "
    written AS (SELECT * FROM unnest($2, $3) AS it (name, content), fence),
    put AS (INSERT INTO skerry_rows SELECT name, content FROM written WHERE content IS NOT NULL
        ON CONFLICT (name) DO UPDATE SET content = excluded.content),
    gone AS (DELETE FROM skerry_rows WHERE name = ANY (ARRAY(SELECT name FROM written WHERE content IS NULL))),
    moved AS (INSERT INTO skerry_position SELECT true, $4, $5, $6 FROM fence ON CONFLICT (single)
        DO UPDATE SET format = excluded.format, epoch = excluded.epoch, revision = excluded.revision)";
const PUT_FILE: &str = "put AS (INSERT INTO skerry_files SELECT $2, $3 FROM fence
    ON CONFLICT (name) DO UPDATE SET content = excluded.content)";
const REMOVE_FILE: &str = "gone AS (DELETE FROM skerry_files USING fence WHERE name = $2)";
const CLEAR: &str = "files AS (DELETE FROM skerry_files USING fence), gone AS (DELETE FROM skerry_rows USING fence),
    moved AS (DELETE FROM skerry_position USING fence)";

/// The format of the rows, the epoch and the revision.
pub(super) type Position = [u64; 3];
type Argument<'a> = (&'a (dyn ToSql + Sync), Type);

/// The right to write, which is renewed until it is lost, resigned or dropped. Every call blocks.
pub(crate) struct Term {
    pub link: Arc<Link>,
    pub number: i64,
    pub over: CancellationToken,
}

async fn renew(client: Arc<Client>, number: i64, mut asked: Instant) {
    loop {
        let renewal = async {
            sleep(RENEW_EVERY).await;
            let asked = Instant::now();
            client.execute(RENEW, &[&number]).await.map(|count| (count == 1).then_some(asked))
        };
        match timeout_at(asked + TRUSTED_FOR, renewal).await {
            Ok(Ok(Some(renewed))) => asked = renewed,
            Ok(Ok(None)) => return tracing::warn!("another controller has taken the lease"),
            Ok(Err(error)) => return tracing::warn!("cannot renew the lease: {}", failure(error)),
            Err(_) => return tracing::warn!("the lease was not renewed in time"),
        }
    }
}

impl Term {
    /// `None` while another controller leads.
    pub(crate) fn take(link: &Arc<Link>, holder: &str) -> Result<Option<Self>, StoreError> {
        let asked = Instant::now();
        let taken = link.driver.wait(ANSWER_WITHIN, async {
            let row = link.lease.query_opt(TAKE, &[&holder]).await;
            row.and_then(|row| row.map(|it| it.try_get(0)).transpose()).map_err(failure)
        });
        let Some(number) = taken? else { return Ok(None) };
        let (over, client) = (link.broken.child_token(), link.lease.clone());
        let (ended, guard) = (over.clone(), over.clone().drop_guard());
        link.driver.spawn(async move {
            (ended.run_until_cancelled(renew(client, number, asked)).await, drop(guard))
        });
        Ok(Some(Self { link: link.clone(), number, over }))
    }

    /// Lets another take over at once.
    pub(crate) fn resign(&self) {
        self.over.cancel();
        let resigned =
            async { self.link.lease.execute(RESIGN, &[&self.number]).await.map_err(failure) };
        // Otherwise the lease runs out.
        let _ = self.link.driver.wait(RESIGN_WITHIN, resigned);
    }

    fn during<T: Send>(
        &self,
        limit: Duration,
        work: impl Future<Output = Result<T, StoreError>> + Send,
    ) -> Result<T, StoreError> {
        let work =
            async { self.over.run_until_cancelled(work).await.unwrap_or(Err(StoreError::Deposed)) };
        self.link.driver.wait(limit, work)
    }

    /// `steps` are for a `WITH`, and write only for each row of `fence`. Their arguments count from `$2`.
    fn write(
        &self,
        (client, limit): (&Client, Duration),
        steps: &str,
        arguments: &[Argument<'_>],
    ) -> Result<(), StoreError> {
        let statement = format!(
            "WITH fence AS (SELECT term FROM skerry_lease WHERE term = $1 FOR KEY SHARE), {steps} SELECT term FROM fence"
        );
        let arguments = [&[(&self.number as _, Type::INT8)], arguments].concat();
        self.during(limit, async {
            let fence = client.query_typed(&statement, &arguments).await.map_err(failure)?;
            if fence.is_empty() { Err(StoreError::Deposed) } else { Ok(()) }
        })
    }

    /// After an error it may or may not have happened, as a whole.
    pub(super) fn commit(
        &self,
        writes: &BTreeMap<String, Option<Bytes>>,
        position: Position,
    ) -> Result<(), StoreError> {
        let (names, contents): (Vec<_>, Vec<_>) =
            writes.iter().map(|(name, it)| (name.as_bytes(), it.as_deref())).unzip();
        let [format, epoch, revision] = position.map(u64::cast_signed);
        let arguments: [Argument<'_>; 5] = [
            (&names, Type::BYTEA_ARRAY),
            (&contents, Type::BYTEA_ARRAY),
            (&format, Type::INT8),
            (&epoch, Type::INT8),
            (&revision, Type::INT8),
        ];
        self.write((&self.link.rows, ANSWER_WITHIN), COMMIT, &arguments)
    }

    pub(crate) fn put_file(&self, name: &str, content: &[u8]) -> Result<(), StoreError> {
        self.write(
            (&self.link.files, TRANSFER_WITHIN),
            PUT_FILE,
            &[(&name, Type::TEXT), (&content, Type::BYTEA)],
        )
    }

    pub(crate) fn remove_file(&self, name: &str) -> Result<(), StoreError> {
        self.write((&self.link.rows, ANSWER_WITHIN), REMOVE_FILE, &[(&name, Type::TEXT)])
    }

    /// For a restore, of what an earlier one has left.
    pub(super) fn clear(&self) -> Result<(), StoreError> {
        self.write((&self.link.rows, TRANSFER_WITHIN), CLEAR, &[])
    }

    /// `None` before the first commit.
    pub(crate) fn position(&self) -> Result<Option<Position>, StoreError> {
        self.during(ANSWER_WITHIN, async {
            let query = "SELECT ARRAY[format, epoch, revision] FROM skerry_position";
            let row = self.link.rows.query_opt(query, &[]).await.map_err(failure)?;
            let numbers: Option<Vec<i64>> =
                row.map(|it| it.try_get(0)).transpose().map_err(failure)?;
            Ok(numbers
                .and_then(|it| it.first_chunk().copied())
                .map(|it| it.map(i64::cast_unsigned)))
        })
    }

    /// Every row, in order.
    pub(super) fn read(
        &self,
        mut visit: impl FnMut(String, Bytes) -> Result<(), StoreError> + Send,
    ) -> Result<(), StoreError> {
        self.during(TRANSFER_WITHIN, async {
            let rows = self
                .link
                .rows
                .query_raw("SELECT name, content FROM skerry_rows ORDER BY name", [0; 0]);
            let mut rows = std::pin::pin!(rows.await.map_err(failure)?);
            while let Some(row) = rows.try_next().await.map_err(failure)? {
                let [name, content] =
                    [0, 1].map(|column| row.try_get::<_, Vec<u8>>(column).map_err(failure));
                let name = String::from_utf8(name?)
                    .map_err(|_| StoreError::Damaged("a row's name is no text".into()))?;
                visit(name, content?.into())?;
            }
            Ok(())
        })
    }
}

impl Drop for Term {
    fn drop(&mut self) {
        if !self.over.is_cancelled() {
            self.resign();
        }
    }
}
