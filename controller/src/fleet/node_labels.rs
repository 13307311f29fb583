//! A Node's labels, from what its agent asks for and what it may have.

use serde_json::json;
use skerry_objects::Status;
use skerry_protocol::{Hello, NodeName, capability};

use super::node_status::{self, cut};
use crate::events::{self, Event};
use crate::json::{Json, Labels};
use crate::state::State;
use crate::trust::labels::{self, ARCH, HOSTNAME, INGRESS, OS};
use crate::trust::standing::{AGENT_LABELS, Standing};

/// In one event.
const LABELS_SHOWN: usize = 8;

/// Returns what to tell the device, once in each run of its agent, if it asks for more than it has.
pub(super) fn take(
    state: &mut State,
    name: &NodeName,
    hello: &Hello,
    standing: &mut Standing,
) -> Result<Option<String>, Status> {
    let given = hello.labels.iter().map(|(key, value)| (key.as_str(), value.as_str()));
    let serves = hello.capabilities.iter().any(|it| it == capability::INGRESS);
    let own =
        [(HOSTNAME, name.as_str()), (ARCH, &hello.architecture), (OS, &hello.operating_system)];
    let (asked, invalid): (Labels, Labels) = (given.chain(own))
        .chain(serves.then_some((INGRESS, "true")))
        .map(|(key, value)| (cut(key), cut(value)))
        .partition(|(key, value)| skerry_objects::names::is_label(key, value));
    let mut brought = standing.labels.get_or_insert_with(|| standing.terms.settle(&asked)).clone();
    brought.extend(asked.clone().into_iter().filter(|(key, _)| labels::is_fact(key)));

    let (key, mut refused, mut is_new_run) = (node_status::key(name), asked, false);
    state.edit(&key, |node| {
        let before = node.annotation(AGENT_LABELS).map(serde_json::from_str::<Labels>);
        let before = before.and_then(Result::ok).unwrap_or_default();
        let mut current = node["metadata"]["labels"].string_map();
        for (label, value) in brought.iter().filter(|(key, value)| before.get(*key) != Some(value))
        {
            // What a person has put on a Node ahead of time holds.
            if labels::is_fact(label) || !current.contains_key(label) {
                current.insert(label.clone(), value.clone());
            }
        }
        refused
            .retain(|key, value| [&brought, &current].iter().all(|it| it.get(key) != Some(value)));
        is_new_run = node["status"]["nodeInfo"]["bootID"] != node_status::boot_id(hello);
        node["metadata"].set("labels", json!(current));
        node.annotate(AGENT_LABELS, Some(json!(brought).to_string()));
    })?;

    if is_new_run && !invalid.is_empty() {
        let text = cut(&format!("not a valid label, and left out: --label {}", pairs(&invalid)));
        events::record(state, &key, Event::warning("InvalidLabel", text))?;
    }
    let notice = (is_new_run && !refused.is_empty()).then(|| {
        let pairs = pairs(&refused);
        format!(
            "a device chooses labels only when it joins, and as far as its token allows, so node {name} has not got {pairs}. To grant them: skerry label node {name} --overwrite {pairs}"
        )
    });
    if let Some(notice) = &notice {
        events::record(state, &key, Event::warning("LabelRefused", notice))?;
    }
    Ok(notice)
}

fn pairs(labels: &Labels) -> String {
    let shown = labels.iter().take(LABELS_SHOWN);
    Vec::from_iter(shown.map(|(key, value)| format!("{key}={value}"))).join(" ")
}
