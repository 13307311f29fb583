//! What the local commands print. Pure.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use skerry_protocol::pod::Role;
use skerry_protocol::status::{Cause, ContainerState, Phase, PodStatus, Totals};

use super::Joined;
use crate::board::Snapshot;
use crate::images::size;
use crate::ledger::Pod;
use crate::link::LinkReport;
use crate::post::Figures;

/// Escapes whatever a terminal would act on, and whatever turns the direction of text.
pub(super) fn printable(text: &str) -> String {
    escape(text, &[])
}

fn escape(text: &str, spared: &[char]) -> String {
    let acts =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars().fold(String::new(), |mut out, c| {
        match acts(c) && !spared.contains(&c) {
            true => out.extend(c.escape_default()),
            false => out.push(c),
        }
        out
    })
}

/// Makes a stream safe for a terminal, wherever its pieces are cut.
#[derive(Default)]
pub(super) struct Tamer(Vec<u8>);

impl Tamer {
    pub(super) fn push(&mut self, bytes: &[u8]) -> String {
        self.0.extend_from_slice(bytes);
        let unfinished = match self.0.utf8_chunks().last() {
            Some(chunk) if chunk.invalid().is_empty() => usize::from(chunk.valid().ends_with('\r')),
            chunk => chunk.map_or(0, |chunk| chunk.invalid().len()),
        };
        let whole: Vec<u8> = self.0.drain(..self.0.len() - unfinished).collect();
        escape(&String::from_utf8_lossy(&whole).replace("\r\n", "\n"), &['\n', '\t'])
    }
}

fn span(time: Duration) -> String {
    match time.as_secs() {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7200 => format!("{} min", seconds / 60),
        seconds @ ..172_800 => format!("{} h", seconds / 3600),
        seconds => format!("{} days", seconds / 86_400),
    }
}

fn table<const COLUMNS: usize>(rows: impl IntoIterator<Item = [String; COLUMNS]>) -> String {
    let rows: Vec<_> = rows.into_iter().map(|row| row.map(|cell| printable(&cell))).collect();
    let widths: [usize; COLUMNS] =
        std::array::from_fn(|at| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; COLUMNS]| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}   "));
        format!("{}\n", cells.collect::<String>().trim_end())
    };
    rows.iter().map(line).collect()
}

pub(super) struct Status<'a> {
    pub(super) now: Duration,
    pub(super) link: LinkReport,
    pub(super) totals: Totals,
    pub(super) joined: Option<(&'a Joined, Arc<Snapshot>)>,
}

impl fmt::Display for Status<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { now, link, totals, joined } = self;
        let mut rows = Vec::new();
        let mut row = |name: &str, value: String| rows.push([format!("{name}:"), value]);
        row(
            "Node",
            joined
                .as_ref()
                .map_or("still joining or starting".into(), |(it, _)| it.name.to_string()),
        );
        row("Agent", format!("{}, running for {}", env!("CARGO_PKG_VERSION"), span(*now)));
        row("Broker", link.broker.clone());
        let state = if link.trouble.is_some() { "down" } else { "up" };
        row("Link", format!("{state} for {}", span(now.saturating_sub(link.since))));
        if let Some(why) = &link.trouble {
            row("Why", why.clone());
            let wait = link.next_try.map(|at| format!("in {}", span(at.saturating_sub(*now))));
            row("Next try", wait.unwrap_or("under way".into()));
        }
        let is_metered = joined.as_ref().is_some_and(|(it, _)| it.is_metered);
        row(
            "Keep-alive",
            format!("{} s{}", link.keep_alive.as_secs(), if is_metered { ", metered" } else { "" }),
        );
        if let Some((joined, snapshot)) = joined {
            row(
                "Assignment",
                snapshot.assignment.map_or("none".into(), |held| held.version.to_string()),
            );
            let ready = snapshot.pods.iter().filter(|(_, status)| status.ready).count();
            row("Pods", format!("{ready} of {} ready", snapshot.pods.len()));
            for (name, Figures { waiting_bytes, delivered, dropped, refused }) in
                joined.queries.post.figures()
            {
                let waiting = size(waiting_bytes);
                row(
                    "Outbox",
                    format!(
                        "{name}: {waiting} waiting; {delivered} delivered, {dropped} dropped, {refused} refused"
                    ),
                );
            }
            snapshot.closed.iter().for_each(|closed| row("Held", closed.to_string()));
            snapshot.pressures.iter().for_each(|pressure| row("Pressure", format!("{pressure:?}")));
            row("Last stop", format!("{}: {}", joined.last_stop.reason, joined.last_stop.message));
        }
        row("Sent", size(totals.sent));
        row("Received", size(totals.received));
        row("Written", size(totals.written));
        f.write_str(&table(rows))
    }
}

/// What stands out about a pod that does not simply run.
fn notable(status: &PodStatus) -> Option<&Cause> {
    let has_ended = matches!(status.phase, Phase::Succeeded | Phase::Failed);
    let causes = status.containers.iter().filter_map(|container| match &container.state {
        ContainerState::Waiting(cause) if !has_ended => Some(cause),
        ContainerState::Terminated(end) if end.exit_code != 0 => Some(&end.cause),
        _ => None,
    });
    status.cause.iter().chain(causes).find(|_| status.phase != Phase::Succeeded)
}

pub(super) fn pods(snapshot: &Snapshot) -> String {
    if snapshot.pods.is_empty() {
        return "This device has no pods.\n".into();
    }
    let heading = ["NAMESPACE", "NAME", "READY", "STATUS", "RESTARTS", "IP", "MESSAGE"];
    let row = |(pod, status): &(Arc<Pod>, Arc<PodStatus>)| {
        let containers = pod.spec.containers.iter().zip(&status.containers);
        let lasting = containers.filter(|(spec, _)| spec.role != Role::Init);
        let ready = lasting.clone().filter(|(_, status)| status.ready).count();
        let Cause { reason, message } = notable(status).cloned().unwrap_or(match status.phase {
            Phase::Succeeded => Cause::new("Completed", ""),
            phase => Cause::new(&format!("{phase:?}"), ""),
        });
        let restarts: u64 = status.containers.iter().map(|it| u64::from(it.restarts)).sum();
        let (record, ready) = (pod.record.clone(), format!("{ready}/{}", lasting.count()));
        [
            record.namespace,
            record.name,
            ready,
            reason,
            restarts.to_string(),
            record.ip.to_string(),
            message,
        ]
    };
    let mut rows: Vec<_> = snapshot.pods.iter().map(row).collect();
    rows.sort();
    table([heading.map(String::from)].into_iter().chain(rows))
}

/// `name` is `NAME` or `NAMESPACE/NAME`.
pub(super) fn find(snapshot: &Snapshot, name: &str) -> Result<Arc<Pod>, String> {
    let (namespace, own) = name.split_once('/').map_or((None, name), |(it, own)| (Some(it), own));
    let named = snapshot.pods.iter().filter(|(pod, _)| {
        pod.record.name == own && namespace.is_none_or(|it| it == pod.record.namespace)
    });
    // A pod that was made again has its predecessor's name while that stops.
    let (pod, _) = named.clone().max_by_key(|(_, status)| status.ready).ok_or_else(|| {
        format!("this device has no pod {name:?}; `skerry-agent pods` lists those that it has")
    })?;
    if named.into_iter().any(|(other, _)| other.record.namespace != pod.record.namespace) {
        return Err(format!("several namespaces have a pod {name:?}; write it as {}", pod.title()));
    }
    Ok(pod.clone())
}

#[cfg(test)]
mod tests {
    use skerry_protocol::status::ContainerStatus;

    use super::*;
    use crate::fixtures::{pod, spec, uid};

    fn waiting(namespace: &str, message: &str) -> (Arc<Pod>, Arc<PodStatus>) {
        let mut pod = pod(spec(1), &[]);
        pod.record.namespace = namespace.into();
        let state = ContainerState::Waiting(Cause::new("ErrImagePull", message));
        let container = ContainerStatus {
            state,
            last: None,
            restarts: 2,
            started: false,
            ready: false,
            earlier_image: None,
        };
        let status = PodStatus {
            uid: uid(1),
            phase: Phase::Pending,
            initialized: true,
            ready: false,
            cause: None,
            containers: vec![container],
        };
        (Arc::new(pod), Arc::new(status))
    }

    #[test]
    fn a_pod_is_one_line_whatever_its_message() {
        let snapshot = Snapshot { pods: vec![waiting("a", "no\n\x1b[2J")], ..Default::default() };
        let expected = "NAMESPACE   NAME    READY   STATUS         RESTARTS   IP          MESSAGE\n\
                        a           pod-1   0/1     ErrImagePull   2          240.0.0.1   no\\n\\u{1b}[2J\n";
        assert_eq!(pods(&snapshot), expected);
    }

    #[test]
    fn a_name_needs_its_namespace_only_when_it_is_shared() {
        let mut snapshot = Snapshot { pods: vec![waiting("a", "")], ..Default::default() };
        assert!(find(&snapshot, "pod-1").is_ok() && find(&snapshot, "b/pod-1").is_err());
        snapshot.pods.push(waiting("b", ""));
        assert!(find(&snapshot, "pod-1").unwrap_err().contains("several namespaces"));
        assert_eq!(find(&snapshot, "a/pod-1").unwrap().record.namespace, "a");
    }

    #[test]
    fn a_log_is_tamed_the_same_wherever_it_is_cut() {
        let log = ["é\t\x1b]0;x\x07\u{9b}\r\n\r€".as_bytes(), b"\xff\n"].concat();
        for at in 0..log.len() {
            let mut tamer = Tamer::default();
            let text = tamer.push(&log[..at]) + &tamer.push(&log[at..]);
            assert_eq!(text, "é\t\\u{1b}]0;x\\u{7}\\u{9b}\n\\r€\u{fffd}\n", "{at}");
        }
    }
}
