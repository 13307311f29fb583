//! The route that reads the audit log: its lines as they were written, oldest first.

use std::io::{self, BufRead, BufReader, Read};
use std::time::Duration;

use skerry_io::Piece;
use skerry_objects::Status;
use tokio::sync::mpsc;

use super::entry::Entry;
use super::{Audit, READERS_AT_ONCE};

pub(crate) const PATH: &str = "/apis/skerry.dev/v1/audit";
const PIECE_BYTES: usize = 32 << 10;

#[derive(Default)]
pub(crate) struct Wanted {
    pub since: Option<Duration>,
    /// Who asked, or in whose name.
    pub user: Option<String>,
    pub namespace: Option<String>,
    /// Only this many of the last.
    pub tail: Option<u64>,
}

/// With its time.
type Line = io::Result<(String, Vec<u8>)>;

impl Audit {
    pub(crate) fn read(&self, wanted: Wanted) -> Result<mpsc::Receiver<Piece>, Status> {
        let slot = self.0.readers.clone().try_acquire_owned().map_err(|_| {
            let why = format!("{READERS_AT_ONCE} clients are reading the audit log; try again");
            Status::new(429, "TooManyRequests", why)
        })?;
        let (audit, (sender, pieces)) = (self.clone(), mpsc::channel(1));
        tokio::task::spawn_blocking(move || {
            let send = |piece: Vec<u8>| {
                sender.blocking_send(Ok(piece.into())).map_err(|_| io::ErrorKind::BrokenPipe.into())
            };
            if let Err(error) = audit.copy(&wanted, send) {
                let _ = sender.blocking_send(Err(format!("cannot read the audit log: {error}")));
            }
            drop(slot);
        });
        Ok(pieces)
    }

    /// A tail is found by counting first, so that memory does not grow with the log.
    pub(super) fn copy(
        &self,
        wanted: &Wanted,
        mut send: impl FnMut(Vec<u8>) -> io::Result<()>,
    ) -> io::Result<()> {
        let since = wanted.since.and_then(|since| jiff::Timestamp::now().checked_sub(since).ok());
        let since = since.map(|time| format!("{time:.6}")).unwrap_or_default();
        let logs = self.logs();
        let open = || -> io::Result<_> {
            let [accepted, refused] = [logs.accepted.content()?, logs.refused.content()?];
            Ok(merged(lines(accepted, wanted, &since), lines(refused, wanted, &since)))
        };
        let (counted, copied) = (open()?, open()?);
        drop(logs);
        let skipped = wanted.tail.map_or(0, |tail| {
            counted
                .take_while(Result::is_ok)
                .count()
                .saturating_sub(tail.try_into().unwrap_or(usize::MAX))
        });
        let mut piece = Vec::new();
        for (at, line) in copied.enumerate() {
            let (_, line) = line?;
            if at >= skipped {
                piece.extend(line.iter().chain(b"\n"));
            }
            if piece.len() >= PIECE_BYTES {
                send(std::mem::take(&mut piece))?;
            }
        }
        if piece.is_empty() { Ok(()) } else { send(piece) }
    }
}

/// A line that a power cut has torn is passed over.
fn lines<'a>(
    content: Box<dyn Read + Send>,
    wanted: &'a Wanted,
    since: &'a str,
) -> impl Iterator<Item = Line> + 'a {
    let choose = move |line: Vec<u8>| {
        let entry: Entry = serde_json::from_slice(&line).ok()?;
        let is_wanted = *entry.time >= *since
            && wanted.user.iter().all(|user| [&entry.user, &entry.as_user].contains(&user))
            && wanted.namespace.iter().all(|namespace| *namespace == entry.namespace);
        is_wanted.then_some((entry.time, line))
    };
    BufReader::new(content).split(b'\n').filter_map(move |line| line.map(choose).transpose())
}

fn merged(
    a: impl Iterator<Item = Line>,
    b: impl Iterator<Item = Line>,
) -> impl Iterator<Item = Line> {
    let (mut a, mut b) = (a.peekable(), b.peekable());
    std::iter::from_fn(move || match (a.peek(), b.peek()) {
        (Some(Ok((first, _))), Some(Ok((second, _)))) if second < first => b.next(),
        (Some(_), _) => a.next(),
        (None, _) => b.next(),
    })
}
