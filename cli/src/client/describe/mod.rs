//! `skerry describe`.

mod kinds;
mod node;
mod pod;
mod sheet;
mod workloads;

use anyhow::Result;
use jiff::Timestamp;
use serde_json::Value;
use skerry_objects::annotations::LAST_APPLIED;
use skerry_objects::{Kind, table};

use self::sheet::Sheet;
use super::rollout::revisions;
use super::targets::{BareType, Targets};
use crate::api::{Api, Query};
use crate::config::Options;
use crate::json::{self, entries, list, number, plain, text};
use crate::output::{cells, print};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    targets: Targets,
}

pub(super) async fn run(args: Args, options: &Options) -> Result<()> {
    let mut selection = args.targets.open(options, BareType::Everything).await?;
    let mut separator = "";
    for (kind, object) in selection.fetch(false).await {
        let api = &selection.api;
        let (related, events) =
            tokio::join!(related(api, kind, &object), events(api, kind, &object));
        // A user may be allowed the object and not what is around it.
        let [related, events] =
            [related, events].map(|found| selection.failures.check(found).unwrap_or_default());
        print(format!(
            "{separator}{}",
            describe(kind, &object, &related, &events, Timestamp::now())
        ))?;
        separator = "\n\n";
    }
    selection.failures.finish()
}

/// The ReplicaSets of a Deployment, the slices of a Service, or the pods of a workload, claim or node.
async fn related(api: &Api, kind: Kind, object: &Value) -> Result<Vec<Value>> {
    let pods = Query::selected_by(Kind::Pod, object);
    match kind {
        Kind::Deployment => revisions(api, kind, object).await,
        Kind::ReplicaSet | Kind::DaemonSet | Kind::StatefulSet | Kind::Job => api.list(&pods).await,
        Kind::PersistentVolumeClaim => {
            api.list(&Query::all(Kind::Pod, json::namespace(object))).await
        }
        Kind::Service => {
            let labels = format!("kubernetes.io/service-name={}", json::name(object));
            api.list(&Query { kind: Kind::EndpointSlice, labels, ..pods }).await
        }
        Kind::Node => {
            let here = format!("spec.nodeName={}", json::name(object));
            api.list(&Query::all(Kind::Pod, None).with_fields(here)).await
        }
        _ => Ok(Vec::new()),
    }
}

async fn events(api: &Api, kind: Kind, object: &Value) -> Result<Vec<Value>> {
    let about = format!("involvedObject.kind={kind},involvedObject.name={}", json::name(object));
    let mut events =
        api.list(&Query::all(Kind::Event, json::namespace(object)).with_fields(about)).await?;
    // An earlier object of this name has its own story.
    events.retain(|event| {
        event["involvedObject"]["uid"].as_str().is_none_or(|uid| uid == json::uid(object))
    });
    // Times are in whole seconds, so the order of writing settles a tie.
    events.sort_by_cached_key(|event| {
        let revision = text(&event["metadata"]["resourceVersion"]).parse::<u64>().ok();
        (text(&event["lastTimestamp"]).to_owned(), revision)
    });
    Ok(events)
}

fn describe(
    kind: Kind,
    object: &Value,
    related: &[Value],
    events: &[Value],
    now: Timestamp,
) -> String {
    let mut sheet = Sheet::default();
    let metadata = &object["metadata"];
    sheet.put("Name", json::name(object));
    sheet.any("Namespace", &metadata["namespace"]);
    sheet.any("Created", &metadata["creationTimestamp"]);
    sheet.any("Deletion Due", &metadata["deletionTimestamp"]);
    sheet.any("Finalizers", &metadata["finalizers"]);
    labels(&mut sheet, metadata);
    if let Some(owner) =
        list(&metadata["ownerReferences"]).iter().find(|owner| owner["controller"] == true)
    {
        sheet.put("Controlled By", format!("{}/{}", text(&owner["kind"]), text(&owner["name"])));
    }
    match kind {
        Kind::Pod => pod::pod(&mut sheet, object),
        Kind::Deployment => workloads::deployment(&mut sheet, object, related),
        Kind::ReplicaSet | Kind::DaemonSet | Kind::StatefulSet | Kind::Job => {
            workloads::with_pods(&mut sheet, kind, object, related);
        }
        Kind::CronJob => workloads::cron_job(&mut sheet, object, now),
        Kind::HorizontalPodAutoscaler => workloads::autoscaler(&mut sheet, object),
        Kind::PersistentVolumeClaim => kinds::claim(&mut sheet, object, related),
        Kind::ResourceQuota => kinds::quota(&mut sheet, object),
        Kind::LimitRange => kinds::limit_range(&mut sheet, object),
        Kind::Service => kinds::service(&mut sheet, object, related),
        Kind::Node => node::node(&mut sheet, object, related, now),
        Kind::ConfigMap | Kind::Secret => kinds::data(&mut sheet, kind, object),
        _ => sheet.fields(object, &["apiVersion", "kind", "metadata"]),
    }
    let rows = events.iter().map(|event| {
        let mut when = age(&event["lastTimestamp"], now);
        if number(&event["count"]) > 1 {
            when =
                format!("{when} (x{} over {})", event["count"], age(&event["firstTimestamp"], now));
        }
        let from =
            event["source"]["component"].as_str().unwrap_or(text(&event["reportingComponent"]));
        cells([
            text(&event["type"]),
            text(&event["reason"]),
            &when,
            from,
            text(&event["message"]).trim(),
        ])
    });
    sheet.table("Events", &["Type", "Reason", "Age", "From", "Message"], rows);
    sheet.render()
}

fn labels(sheet: &mut Sheet, metadata: &Value) {
    sheet.lines("Labels", json::pairs(&metadata["labels"]));
    // The last manifest is long, and that of a Secret holds its values.
    let annotations = entries(&metadata["annotations"])
        .filter(|(key, _)| *key != LAST_APPLIED && !node::explains(key));
    sheet.lines("Annotations", annotations.map(|(key, value)| format!("{key}: {}", plain(value))));
}

fn conditions(sheet: &mut Sheet, object: &Value) {
    let rows = list(&object["status"]["conditions"]).iter().map(|condition| {
        cells(["type", "status", "reason", "message"].map(|field| text(&condition[field])))
    });
    sheet.table("Conditions", &["Type", "Status", "Reason", "Message"], rows);
}

fn age(time: &Value, now: Timestamp) -> String {
    let seconds = text(time).parse().map(|time: Timestamp| now.as_second() - time.as_second());
    seconds.map_or_else(|_| "<unknown>".to_owned(), table::age)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_secret_shows_only_sizes() {
        let secret = json!({
            "metadata": { "name": "db", "annotations": { LAST_APPLIED: "hunter2" } },
            "type": "Opaque",
            "data": { "password": "aHVudGVyMg==" },
        });
        let want = "Name:         db\nLabels:       <none>\nAnnotations:  <none>\nType:         Opaque\n\
                    Data:\n  password:  7 bytes\nEvents:       <none>\n";
        assert_eq!(describe(Kind::Secret, &secret, &[], &[], Timestamp::UNIX_EPOCH), want);
    }

    #[test]
    fn a_pod_tells_its_story_in_plain_text() {
        let pod = json!({
            "metadata": { "name": "p", "annotations": { "note": "\x1b[2J" } },
            "spec": { "containers": [{
                "name": "web",
                "env": [{ "name": "KEY", "valueFrom": { "secretKeyRef": { "name": "s", "key": "k" } } }],
            }] },
            "status": { "containerStatuses": [{
                "name": "web", "lastState": { "terminated": { "reason": "OOMKilled", "exitCode": 137 } },
            }] },
        });
        let event = json!({
            "type": "Warning", "reason": "BackOff", "message": "again\x07", "count": 3,
            "firstTimestamp": "1970-01-01T00:00:00Z", "lastTimestamp": "1970-01-01T00:00:50Z",
        });
        let text = describe(Kind::Pod, &pod, &[], &[event], Timestamp::from_second(60).unwrap());
        let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
        for want in [
            "Last State: Terminated Exit Code: 137 Reason: OOMKilled",
            "key 'k' in secret 's'",
            "10s (x3 over 60s)",
        ] {
            assert!(words.contains(want), "{text}");
        }
        assert!(!text.contains(['\x1b', '\x07']));
    }
}
