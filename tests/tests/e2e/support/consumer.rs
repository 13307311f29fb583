//! `mosquitto_sub` as a consumer of pods' messages, with a session that lasts.

use std::process::Command;

use serde_json::Value;
use skerry_tests::{Cluster, Process, ensure, eventually, run};

use super::mqtt;

/// The topics of the namespace `default`.
pub(crate) const PREFIX: &str = "skerry/default/pods/default/";

pub(crate) struct Consumer(pub Process);

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Message {
    /// Within the namespace.
    pub topic: String,
    pub text: String,
    pub id: String,
    pub unix_millis: u128,
    pub node: String,
}

impl Consumer {
    /// The administrator, at the embedded broker.
    pub(crate) fn start(cluster: &Cluster) -> Option<Self> {
        mqtt::admin("mosquitto_sub", cluster)?;
        Some(Self::with(cluster, "admin", || mqtt::admin("mosquitto_sub", cluster).unwrap()))
    }

    /// It misses nothing that is published after this returns.
    pub(crate) fn with(cluster: &Cluster, user: &str, client: impl Fn() -> Command) -> Self {
        let command = || {
            let mut command = client();
            command.args([
                "-c",
                "-i",
                &format!("user_{user}_test"),
                "-t",
                &format!("{PREFIX}#"),
                "-F",
                "%j",
            ]);
            command
        };
        run(command().arg("-E"), "").success();
        Self(cluster.scratch.spawn(&format!("consumer-{user}"), command()))
    }

    /// Since its latest start.
    pub(crate) fn messages(&self) -> Vec<Message> {
        let message = |json: Value| {
            let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
            let property = |name: &str| text(&json["properties"]["user-properties"][name]);
            Message {
                topic: text(&json["topic"]).replace(PREFIX, ""),
                text: text(&json["payload"]),
                id: property("id"),
                unix_millis: property("time").parse().unwrap_or(0),
                node: property("node"),
            }
        };
        self.0
            .log()
            .lines()
            .filter_map(|line| serde_json::from_str(line).ok())
            .map(message)
            .collect()
    }

    /// Waits for a message with this text, and returns all up to that one.
    #[track_caller]
    pub(crate) fn until(&self, text: &str) -> Vec<Message> {
        eventually(&format!("the consumer has {text:?}"), || {
            let mut all = self.messages();
            let at = all.iter().position(|it| it.text == text);
            ensure(at.is_some(), (all.len(), all.last()))?;
            all.truncate(at.unwrap() + 1);
            Ok(all)
        })
    }
}
