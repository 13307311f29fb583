//! Waiting for a workload's pods, and saying what holds them up.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, bail};
use serde_json::Value;
use skerry_objects::Kind;
use tokio::time::{Instant, sleep_until, timeout};

use super::flags::Deadline;
use crate::api::{Api, Change, Query};
use crate::json;
use crate::output::{note, say};
use crate::readiness::{Progress, obstacle, progress, trouble};

/// Without progress for this long, the pods are looked at. The wait doubles each time.
pub(super) const STALL: Duration = Duration::from_secs(3);
const LONGEST_STALL: Duration = Duration::from_secs(60);
/// How far a timeout may be overrun, to learn the reasons for it.
const LAST_LOOK: Duration = Duration::from_secs(5);
/// Reasons shown at once. The pods of a large workload tend to share a few.
const MAX_REASONS: usize = 5;

/// For a query that names a pod, or a workload that has pods.
pub(super) async fn until_ready(api: &Api, query: &Query, deadline: Deadline) -> Result<()> {
    let subject =
        format!("{} {:?}", query.kind.singular(), query.name.as_deref().unwrap_or_default());
    let mut watch = api.watch(query.clone());
    let (mut object, mut said, mut explained) = (Value::Null, String::new(), Vec::new());
    let (mut since, mut patience) = (Instant::now(), STALL);
    let failure = loop {
        // The first state is always awaited, so what is ready passes even after the deadline.
        let seen = !object.is_null();
        let change = tokio::select! {
            biased;
            () = deadline.passed(), if seen => break format!("timed out waiting for {subject}"),
            change = watch.next() => change?,
            () = sleep_until(since + patience), if seen => {
                let reasons = troubles(api, query.kind, &object).await;
                if reasons != explained {
                    reasons.iter().for_each(|reason| note(format_args!("  {reason}")));
                }
                (explained, since, patience) = (reasons, Instant::now(), LONGEST_STALL.min(patience * 2));
                continue;
            }
        };
        object = match change {
            Change::Put(object) => object,
            Change::Listed(mut objects) if !objects.is_empty() => objects.swap_remove(0),
            Change::Listed(_) | Change::Deleted(_) => bail!("{subject} has been deleted"),
        };
        match progress(query.kind, &object) {
            Progress::Done(message) => {
                say(message);
                return Ok(());
            }
            Progress::Failed(message) => break message,
            Progress::Waiting(message) if message != said => {
                say(&message);
                (said, since, patience) = (message, Instant::now(), STALL);
            }
            Progress::Waiting(_) => {}
        }
    };
    let reasons = troubles(api, query.kind, &object).await;
    bail!("{}", [vec![failure], reasons].concat().join("\n  "))
}

/// Why the workload is not ready, as far as that can be learned quickly.
pub(crate) async fn troubles(api: &Api, kind: Kind, object: &Value) -> Vec<String> {
    if kind == Kind::Pod {
        return summarise(std::slice::from_ref(object));
    }
    let pods = timeout(LAST_LOOK, api.first_page(&Query::selected_by(Kind::Pod, object))).await;
    let pods = pods.ok().and_then(Result::ok).unwrap_or_default();
    let reasons = Vec::from_iter(obstacle(object).into_iter().chain(summarise(&pods)));
    if reasons.is_empty() { Vec::from_iter(last_refusal(api, object).await) } else { reasons }
}

/// Some kinds tell only in an event that their pods are refused, as by a quota.
async fn last_refusal(api: &Api, owner: &Value) -> Option<String> {
    let about = format!("involvedObject.uid={},reason=FailedCreate", json::uid(owner));
    let query = Query::all(Kind::Event, json::namespace(owner)).with_fields(about);
    let events = timeout(LAST_LOOK, api.first_page(&query)).await.ok()?.ok()?;
    let latest = events.iter().max_by_key(|event| json::text(&event["lastTimestamp"]))?;
    Some(format!("FailedCreate: {}", json::text(&latest["message"])))
}

fn summarise(pods: &[Value]) -> Vec<String> {
    let mut by_reason = BTreeMap::<String, (&str, usize)>::new();
    for (pod, reason) in pods.iter().filter_map(|pod| Some((pod, trouble(pod)?))) {
        by_reason.entry(reason).and_modify(|(_, more)| *more += 1).or_insert((json::name(pod), 0));
    }
    let line = |(reason, (pod, more))| match more {
        0 => format!("pod/{pod}: {reason}"),
        _ => format!("pod/{pod} and {more} more: {reason}"),
    };
    by_reason.into_iter().take(MAX_REASONS).map(line).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn pods_with_one_reason_share_a_line() {
        let pod = |name: &str, why: &str| json!({ "metadata": { "name": name }, "spec": { "nodeName": "n" }, "status": { "reason": why } });
        let pods = [pod("a", "Evicted"), pod("b", "NodeLost"), pod("c", "Evicted")];
        assert_eq!(summarise(&pods), ["pod/a and 1 more: Evicted", "pod/b: NodeLost"]);
    }
}
