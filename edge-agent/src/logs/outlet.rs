//! Copies containers' output to files or to the journal, on a thread that no guest waits for.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::{Duration, SystemTime};

use skerry_io::files::create_private_dir;
use skerry_protocol::assignment::AssignedPod;
use skerry_sandbox::Stream;

use crate::data_dir::file_name;
use crate::task::Complaint;

/// Output that waits for the disk or the journal. More is dropped, and the log says so.
const MAX_QUEUED_BYTES: usize = 2 << 20;
/// One instance's part of that, so that its flood does not cost the others their lines.
const MAX_OWN_BYTES: usize = MAX_QUEUED_BYTES / 2;
/// What a piece of the queue costs besides its text.
const PIECE_BYTES: usize = 96;
/// A longer line is passed on in parts.
const MAX_LINE_BYTES: usize = 16 << 10;
/// For each container: the current file, and three earlier ones.
const MAX_FILE_BYTES: u64 = 1 << 20;
const EARLIER_FILES: u32 = 3;
const JOURNAL_PATIENCE: Duration = Duration::from_secs(1);

pub(crate) enum Destination {
    /// The directory that holds one directory for each pod.
    Files(PathBuf),
    /// The journal's socket.
    Journal(PathBuf),
}

#[derive(Clone)]
pub(crate) struct Outlet {
    queue: mpsc::Sender<Piece>,
    queued: Arc<AtomicUsize>,
}

struct Origin {
    pod: AssignedPod,
    container: String,
    queued: AtomicUsize,
}

/// Whole lines, or one part of a long line.
struct Piece {
    origin: Arc<Origin>,
    stream: Stream,
    time: SystemTime,
    text: Vec<u8>,
}

impl Outlet {
    /// The thread ends when the outlet and its taps are gone.
    pub(crate) fn start(destination: Destination) -> io::Result<Self> {
        let (queue, pieces) = mpsc::channel::<Piece>();
        let outlet = Self { queue, queued: Arc::default() };
        let (queued, socket) = (outlet.queued.clone(), UnixDatagram::unbound()?);
        socket.set_write_timeout(Some(JOURNAL_PATIENCE))?;
        std::thread::Builder::new().name("pod-logs".into()).spawn(move || {
            let mut complaint = Complaint::default();
            for piece in pieces {
                let (place, outcome) = match &destination {
                    Destination::Files(dir) => (dir, piece.append(dir)),
                    Destination::Journal(path) => (path, piece.send(&socket, path)),
                };
                if let Err(error) = outcome {
                    complaint.raise(format!("cannot write pods' logs to {place:?}: {error}"));
                }
                for count in [&*queued, &piece.origin.queued] {
                    count.fetch_sub(piece.text.len() + PIECE_BYTES, Relaxed);
                }
            }
        })?;
        Ok(outlet)
    }

    pub(super) fn tap(&self, pod: &AssignedPod, container: &str) -> Tap {
        let origin = Arc::new(Origin {
            pod: pod.clone(),
            container: container.to_owned(),
            queued: 0.into(),
        });
        Tap { outlet: self.clone(), origin, unfinished: Default::default(), dropped: 0 }
    }
}

/// One instance's way into the outlet.
pub(super) struct Tap {
    outlet: Outlet,
    origin: Arc<Origin>,
    /// The start of a line on standard output, and of one on standard error.
    unfinished: [Vec<u8>; 2],
    dropped: usize,
}

impl Tap {
    pub(super) fn write(&mut self, stream: Stream, bytes: &[u8]) {
        let unfinished = &mut self.unfinished[usize::from(stream == Stream::Stderr)];
        unfinished.extend_from_slice(bytes);
        let whole = bytes
            .iter()
            .rev()
            .position(|byte| *byte == b'\n')
            .map(|after| unfinished.len() - after);
        if let Some(end) =
            whole.or((unfinished.len() >= MAX_LINE_BYTES).then_some(unfinished.len()))
        {
            let rest = unfinished.split_off(end);
            let text = std::mem::replace(unfinished, rest);
            self.pass(stream, text);
        }
    }

    pub(super) fn finish(&mut self) {
        for stream in [Stream::Stdout, Stream::Stderr] {
            if !self.unfinished[usize::from(stream == Stream::Stderr)].is_empty() {
                self.write(stream, b"\n");
            }
        }
    }

    fn pass(&mut self, stream: Stream, text: Vec<u8>) {
        let counts =
            [(&*self.outlet.queued, MAX_QUEUED_BYTES), (&self.origin.queued, MAX_OWN_BYTES)];
        if counts.iter().any(|(count, most)| count.load(Relaxed) > *most) {
            self.dropped = self.dropped.saturating_add(text.len());
            return;
        }
        let dropped = std::mem::take(&mut self.dropped);
        let notice = (dropped > 0).then(|| {
            format!("[skerry: {dropped} bytes came too fast and were dropped]\n").into_bytes()
        });
        for text in notice.into_iter().chain([text]) {
            for (count, _) in counts {
                count.fetch_add(text.len() + PIECE_BYTES, Relaxed);
            }
            let piece =
                Piece { origin: self.origin.clone(), stream, time: SystemTime::now(), text };
            // The thread outlives every sender.
            let _ = self.outlet.queue.send(piece);
        }
    }
}

impl Piece {
    /// Each line without its break, and whether it is complete.
    fn lines(&self) -> impl Iterator<Item = (&[u8], bool)> {
        let lines = self.text.split_inclusive(|byte| *byte == b'\n');
        let parts = lines.flat_map(|line| line.chunks(MAX_LINE_BYTES));
        parts.map(|part| part.strip_suffix(b"\n").map_or((part, false), |line| (line, true)))
    }

    /// In the format of Kubernetes' container logs, which log shippers know.
    fn append(&self, dir: &Path) -> io::Result<()> {
        let Origin { pod, container, .. } = &*self.origin;
        let dir =
            dir.join(format!("{}_{}_{}", file_name(&pod.namespace), file_name(&pod.name), pod.uid));
        let time = jiff::Timestamp::try_from(self.time).unwrap_or_default();
        let stream = if self.stream == Stream::Stdout { "stdout" } else { "stderr" };
        let (prefix, mut text) = (format!("{time:.9} {stream} "), Vec::new());
        for (line, is_complete) in self.lines() {
            text.extend(
                [prefix.as_bytes(), if is_complete { b"F " } else { b"P " }, line, b"\n"].concat(),
            );
        }
        let path = |age: u32| match age {
            0 => dir.join(format!("{}.log", file_name(container))),
            _ => dir.join(format!("{}.log.{age}", file_name(container))),
        };
        match fs::metadata(path(0)) {
            Ok(file) if file.len() + text.len() as u64 > MAX_FILE_BYTES => {
                for age in (0..EARLIER_FILES).rev().filter(|age| path(*age).exists()) {
                    fs::rename(path(age), path(age + 1))?;
                }
            }
            Ok(_) => {}
            Err(_) => create_private_dir(&dir)?,
        }
        File::options().append(true).create(true).mode(0o600).open(path(0))?.write_all(&text)
    }

    /// In the journal's native protocol. A value with a line break has its length in front.
    fn send(&self, socket: &UnixDatagram, path: &Path) -> io::Result<()> {
        let (Origin { pod, container, .. }, uid) = (&*self.origin, self.origin.pod.uid.to_string());
        for (line, _) in self.lines() {
            let mut entry = Vec::new();
            for (field, value) in [
                ("MESSAGE", line),
                ("PRIORITY", if self.stream == Stream::Stdout { b"6" } else { b"3" }),
                ("SYSLOG_IDENTIFIER", pod.name.as_bytes()),
                ("SKERRY_NAMESPACE", pod.namespace.as_bytes()),
                ("SKERRY_POD", pod.name.as_bytes()),
                ("SKERRY_POD_UID", uid.as_bytes()),
                ("SKERRY_CONTAINER", container.as_bytes()),
            ] {
                let length = [&b"\n"[..], &(value.len() as u64).to_le_bytes()].concat();
                let joint = if value.contains(&b'\n') { &length[..] } else { b"=" };
                entry.extend([field.as_bytes(), joint, value, b"\n"].concat());
            }
            socket.send_to(&entry, path)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data_dir::entries;
    use crate::fixtures::{record, spec};

    #[test]
    fn the_journal_gets_one_entry_for_each_line() {
        let dir = tempfile::tempdir().unwrap();
        let journal = UnixDatagram::bind(dir.path().join("socket")).unwrap();
        journal.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        let outlet = Outlet::start(Destination::Journal(dir.path().join("socket"))).unwrap();
        let mut tap = outlet.tap(&record(1, &spec(1)), "app");
        tap.write(Stream::Stdout, b"hel");
        tap.write(Stream::Stderr, b"oops\nlast");
        tap.write(Stream::Stdout, b"lo\n");
        tap.finish();
        for start in ["oops\nPRIORITY=3", "hello\nPRIORITY=6", "last\nPRIORITY=3"] {
            let mut entry = [0; 1024];
            let length = journal.recv(&mut entry).unwrap();
            let entry = String::from_utf8_lossy(&entry[..length]);
            assert!(entry.starts_with(&format!("MESSAGE={start}\n")), "{entry}");
            assert!(entry.contains("\nSKERRY_POD=pod-1\n"), "{entry}");
        }
    }

    #[test]
    fn a_journal_that_takes_nothing_holds_up_no_guest_and_a_flood_leaves_room_for_others() {
        let dir = tempfile::tempdir().unwrap();
        let _journal = UnixDatagram::bind(dir.path().join("socket")).unwrap();
        let outlet = Outlet::start(Destination::Journal(dir.path().join("socket"))).unwrap();
        let mut tap = outlet.tap(&record(1, &spec(1)), "app");
        let lines = b"a line\n".repeat(9000);
        (0..200).for_each(|_| tap.write(Stream::Stdout, &lines));
        assert!(tap.dropped > 0 && outlet.queued.load(Relaxed) < MAX_OWN_BYTES + 2 * lines.len());
        let mut neighbour = outlet.tap(&record(2, &spec(1)), "app");
        neighbour.write(Stream::Stdout, b"a line\n");
        assert_eq!(neighbour.dropped, 0);
    }

    #[test]
    fn files_rotate_within_their_bound() {
        let dir = tempfile::tempdir().unwrap();
        let origin = Arc::new(Origin {
            pod: record(1, &spec(1)),
            container: "app".into(),
            queued: 0.into(),
        });
        let text = ("x".repeat(999) + "\n").repeat(60).into_bytes();
        let piece = Piece { origin, stream: Stream::Stdout, time: SystemTime::UNIX_EPOCH, text };
        (0..120).for_each(|_| piece.append(dir.path()).unwrap());
        let (_, pod_dir) = entries(dir.path()).next().unwrap();
        let files: Vec<_> = entries(&pod_dir).map(|(_, path)| fs::read(path).unwrap()).collect();
        assert_eq!(files.len(), 1 + EARLIER_FILES as usize);
        for file in files {
            assert!(file.len() as u64 <= MAX_FILE_BYTES);
            assert!(file.starts_with(b"1970-01-01T00:00:00.000000000Z stdout F xxx"));
        }
    }
}
