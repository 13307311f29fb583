//! The mailboxes on disk: `mailboxes.redb`. It is made when the first one is.

use std::collections::BTreeMap;
use std::path::Path;

use bytes::Bytes;
use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition};
use serde::{Deserialize, Serialize};
use skerry_protocol::{decode, encode};

/// Each value starts with the version of its format.
const BOXES: TableDefinition<&str, &[u8]> = TableDefinition::new("boxes");
/// By the client's id, a zero, and a big-endian number.
const LETTERS: TableDefinition<&[u8], &[u8]> = TableDefinition::new("letters");
const CACHE_BYTES: usize = 2 << 20;

pub(super) type Failure = Box<dyn std::error::Error + Send + Sync>;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Mailbox {
    pub user: String,
    pub filters: Vec<String>,
    pub expiry_seconds: u32,
    /// Unix time, for one whose client has left.
    pub left_at: Option<i64>,
    /// The numbers of the letters that wait, and their size.
    pub first: u64,
    pub next: u64,
    pub bytes: u64,
    /// Since its client was last here.
    pub dropped: u64,
}

/// What is to become of one mailbox.
#[derive(Debug, Default)]
pub(super) struct Change {
    /// Letters before this number go.
    pub taken: u64,
    pub letters: Vec<Bytes>,
}

pub(super) struct Shelf(Database);

fn key(client: &str, number: u64) -> Vec<u8> {
    [client.as_bytes(), &[0], &number.to_be_bytes()].concat()
}

impl Shelf {
    pub(super) fn open(path: &Path) -> Result<(Self, BTreeMap<String, Mailbox>), Failure> {
        use std::os::unix::fs::OpenOptionsExt;
        std::fs::File::options().write(true).create(true).truncate(false).mode(0o600).open(path)?;
        skerry_io::files::sync_parent(path)?;
        let database = Database::builder()
            .set_cache_size(CACHE_BYTES)
            .set_check_integrity_on_open(true)
            .create(path)?;
        let mut boxes = BTreeMap::new();
        match database.begin_read()?.open_table(BOXES) {
            Err(redb::TableError::TableDoesNotExist(_)) => {}
            table => {
                for row in table?.iter()? {
                    let (client, mailbox) = row?;
                    boxes.insert(client.value().to_owned(), decode(mailbox.value())?);
                }
            }
        }
        Ok((Self(database), boxes))
    }

    /// In one commit. A mailbox that is `None` goes. Past `max_bytes`, the oldest letters make way.
    pub(super) fn write<'a>(
        &self,
        changes: impl Iterator<Item = (&'a str, Option<&'a mut Mailbox>, &'a Change)>,
        max_bytes: u64,
    ) -> Result<(), Failure> {
        let transaction = self.0.begin_write()?;
        {
            let (mut boxes, mut letters) =
                (transaction.open_table(BOXES)?, transaction.open_table(LETTERS)?);
            for (client, mailbox, change) in changes {
                let Some(mailbox) = mailbox else {
                    boxes.remove(client)?;
                    letters
                        .retain_in(&key(client, 0)[..]..=&key(client, u64::MAX)[..], |_, _| {
                            false
                        })?;
                    continue;
                };
                for letter in &change.letters {
                    letters.insert(&key(client, mailbox.next)[..], &letter[..])?;
                    (mailbox.next, mailbox.bytes) =
                        (mailbox.next + 1, mailbox.bytes + letter.len() as u64);
                }
                while mailbox.first < mailbox.next
                    && (mailbox.first < change.taken || mailbox.bytes > max_bytes)
                {
                    let size = letters
                        .remove(&key(client, mailbox.first)[..])?
                        .map_or(0, |it| it.value().len());
                    mailbox.dropped += u64::from(mailbox.first >= change.taken);
                    (mailbox.first, mailbox.bytes) =
                        (mailbox.first + 1, mailbox.bytes.saturating_sub(size as u64));
                }
                boxes.insert(client, &encode(mailbox)[..])?;
            }
        }
        Ok(transaction.commit()?)
    }

    pub(super) fn read(
        &self,
        client: &str,
        numbers: std::ops::Range<u64>,
    ) -> Result<Vec<Vec<u8>>, Failure> {
        let letters = self.0.begin_read()?.open_table(LETTERS)?;
        let found =
            letters.range(&key(client, numbers.start)[..]..&key(client, numbers.end)[..])?;
        found.map(|row| Ok(row?.1.value().to_vec())).collect()
    }
}
