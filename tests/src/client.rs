//! The `skerry` command, as a user of one cluster runs it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use serde_json::Value;

use crate::{Output, Pod, Scratch, ensure, eventually, prebuilt_guest, run};

#[derive(Clone)]
pub struct Client {
    pub scratch: Arc<Scratch>,
    /// Without one, `skerry` looks in the scratch home directory.
    pub config: Option<PathBuf>,
}

impl Client {
    /// `skerry` with these arguments, which are split at spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = self.scratch.command("skerry");
        command.envs(self.config.iter().map(|config| ("SKERRY_CONFIG", config)));
        command.args(arguments.split_whitespace());
        command
    }

    /// Runs [`Self::command`] to its end.
    #[track_caller]
    pub fn skerry(&self, arguments: &str) -> Output {
        run(&mut self.command(arguments), "")
    }

    /// `skerry apply -f -`.
    #[track_caller]
    pub fn try_apply(&self, manifest: impl ToString) -> Output {
        run(&mut self.command("apply -f -"), manifest.to_string())
    }

    /// Applies a manifest that must be accepted, and returns what `skerry` printed.
    #[track_caller]
    pub fn apply(&self, manifest: impl ToString) -> String {
        self.try_apply(manifest).success()
    }

    #[track_caller]
    pub fn push(&self, file: &Path, image: &str) {
        run(self.command("push").arg(file).arg(image), "").success();
    }

    /// Pushes a guest from `workloads/prebuilt` as the image `NAME:v1`.
    #[track_caller]
    pub fn push_prebuilt(&self, name: &str) {
        self.push(&prebuilt_guest(name), &format!("{name}:v1"));
    }

    /// `skerry get WHAT -o json`.
    #[track_caller]
    pub fn get(&self, what: &str) -> Value {
        self.skerry(&format!("get {what} -o json")).json()
    }

    /// The items of a list.
    #[track_caller]
    pub fn list(&self, what: &str) -> Vec<Value> {
        self.get(what)["items"].as_array().expect("a list has items").clone()
    }

    /// The names in a list.
    #[track_caller]
    pub fn names(&self, what: &str) -> Vec<String> {
        self.list(what)
            .iter()
            .map(|item| item["metadata"]["name"].as_str().unwrap().to_owned())
            .collect()
    }

    /// The pods labelled `app=APP`, as all of [`crate::manifest`]'s are.
    #[track_caller]
    pub fn pods(&self, app: &str) -> Vec<Pod> {
        self.list(&format!("pods -l app={app}")).into_iter().map(Pod).collect()
    }

    /// Waits until the app has exactly `count` pods, all of them ready.
    #[track_caller]
    pub fn ready_pods(&self, app: &str, count: usize) -> Vec<Pod> {
        eventually(&format!("{app} has {count} pods, all ready"), || {
            let pods = self.pods(app);
            ensure(pods.len() == count && pods.iter().all(Pod::is_ready), &pods).map(|()| pods)
        })
    }

    /// Waits until a pod of the app meets a condition, which `what` puts in words.
    #[track_caller]
    pub fn pod_that(&self, app: &str, what: &str, condition: impl Fn(&Pod) -> bool) -> Pod {
        eventually(&format!("a pod of {app} {what}"), || {
            let pods = self.pods(app);
            pods.iter().find(|pod| condition(pod)).cloned().ok_or_else(|| format!("{pods:?}"))
        })
    }

    /// Waits for an event with this reason about the object of this name.
    #[track_caller]
    pub fn event(&self, object: &str, reason: &str) -> Value {
        eventually(&format!("{object} has the event {reason}"), || {
            let events =
                self.list(&format!("events -A --field-selector involvedObject.name={object}"));
            let found = events.iter().find(|event| event["reason"] == reason).cloned();
            found.ok_or_else(|| Value::from(events).to_string())
        })
    }

    /// Waits until `skerry logs ARGUMENTS` prints `text`, and returns all that it prints.
    #[track_caller]
    pub fn log_with(&self, arguments: &str, text: &str) -> String {
        eventually(&format!("the log of {arguments} has {text:?}"), || {
            let log = self.skerry(&format!("logs {arguments}")).result()?;
            ensure(log.contains(text), &log).map(|()| log)
        })
    }

    /// Waits until exactly this many nodes are ready.
    #[track_caller]
    pub fn wait_for_ready_nodes(&self, count: usize) {
        eventually(&format!("{count} nodes are ready"), || {
            let table = self.skerry("get nodes --no-headers").result()?;
            let ready = table.lines().filter(|row| row.contains(" Ready ")).count();
            ensure(ready == count, ready)
        });
    }

    /// Waits until the node exists and is ready, or is not.
    #[track_caller]
    pub fn wait_for_node(&self, name: &str, ready: bool) {
        eventually(&format!("node {name} has ready = {ready}"), || {
            let node = self.skerry(&format!("get node {name} -o json")).result()?;
            let node: Value = serde_json::from_str(&node).unwrap();
            let mut conditions = node["status"]["conditions"].as_array().into_iter().flatten();
            let is_ready = conditions.any(|it| it["type"] == "Ready" && it["status"] == "True");
            ensure(is_ready == ready, node["status"].to_string())
        });
    }
}
