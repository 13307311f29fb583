//! Keeps a pod in step with its node's labels: its variables, and the site that it is for.

use serde_json::{Value, json};
use skerry_objects::annotations::{EGRESS, NODE_VALUES};
use skerry_objects::{Status, variables};
use skerry_protocol::NodeName;

use crate::disruption::expel;
use crate::events::{self, Event};
use crate::json::Json;
use crate::state::State;
use crate::store::Key;
use crate::view::Stage;

pub(crate) fn reconcile(state: &mut State, key: &Key) -> Result<(), Status> {
    let view = &state.view;
    let Some(pod) = view.pod(key).filter(|pod| pod.is_active() && !pod.nominated) else {
        return Ok(());
    };
    let Some((name, node)) = pod.node().and_then(|name| Some((name.clone(), view.node(name)?)))
    else {
        return Ok(());
    };
    let rules = &pod.demands.rules;
    if !rules.is_for_site_of(node) {
        let why = format!("Evicted from node {name}, which has moved to another site");
        return expel(state, key, "SiteChanged", Event::normal("SiteChanged", why));
    }
    // A change would make it start over, so work that has begun ends with the values that it has.
    if pod.stage > Stage::Pending && state.store.require(key)?["spec"]["restartPolicy"] != "Always"
    {
        return Ok(());
    }
    if let Some(label) = rules.missing_label(node) {
        let why = format!("Evicted from node {name}, which has lost the label {label}");
        return expel(state, key, "MissingNodeLabel", Event::warning("MissingNodeLabel", why));
    }
    if note_values(state, key, &name)? {
        let message = "a label of its node has changed, so what depends on it restarts";
        events::record(state, key, Event::normal("NodeValuesChanged", message))?;
    }
    Ok(())
}

/// What the annotation should be for a pod on this node.
pub(crate) fn values(state: &State, pod: &Value, name: &NodeName) -> Option<String> {
    let values = variables::values_on(pod, name.as_str(), &state.view.node(name)?.labels);
    (!values.is_empty()).then(|| json!(values).to_string())
}

/// Returns whether they have changed.
fn note_values(state: &mut State, key: &Key, name: &NodeName) -> Result<bool, Status> {
    let mut pod = state.store.require(key)?;
    let values = values(state, &pod, name);
    let is_news = pod.annotation(NODE_VALUES) != values.as_deref();
    pod.annotate(NODE_VALUES, values);
    state.store.put(key, &mut pod)?;
    let (written, pod) = (&pod, variables::resolved(&pod));
    if let Some(impossible) = variables::impossible_names(written, &pod).first() {
        let message = format!(
            "on node {name}, it refers to {impossible:?}, and a name has no capitals and no _"
        );
        events::record_once(state, key, Event::warning("InvalidName", message))?;
    }
    if let Some(why) = variables::grants(pod.annotation(EGRESS).unwrap_or("")).find_map(Result::err)
    {
        let message = format!("on node {name}, a grant is left out: {why}");
        events::record_once(state, key, Event::warning("InvalidGrant", message))?;
    }
    Ok(is_news)
}
