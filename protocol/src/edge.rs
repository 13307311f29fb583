//! What a pod may do through `skerry:edge`: its topics, its outbox and its devices.

use serde::{Deserialize, Serialize};

/// With its topic and properties, that fits the largest packet which a device may send.
pub const MAX_MESSAGE_BYTES: usize = 16 << 10;
pub const MAX_TOPIC_BYTES: usize = 256;
/// On one connection to the broker.
pub const MAX_FILTERS: usize = 128;
/// Of a node. Each is a capability in its hello.
pub const MAX_DEVICES: usize = 48;
/// With a device's name, the resource that a container asks for.
pub const RESOURCE_PREFIX: &str = "devices.skerry.dev/";

/// The end of a pod's spec. Only for an agent that lists [`crate::capability::EDGE`].
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Edge {
    /// Filters, within the topics of its namespace.
    pub publish: Vec<String>,
    pub subscribe: Vec<String>,
    /// Present if it may publish.
    pub outbox: Option<Outbox>,
    /// Each container's name, with that of a device which it may open.
    pub devices: Vec<(String, String)>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outbox {
    /// The pods of one workload share it, so that their messages stay in order across an update.
    pub name: String,
    pub bytes: u64,
    /// When it is full. Otherwise it drops the oldest.
    pub refuses: bool,
}

/// What makes a pod's message known again. It travels as user properties, and for the embedded broker
/// also as correlation data.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    /// Drawn for each outbox at each start of the agent, so no id returns after a power cut.
    pub stream: u64,
    pub number: u64,
    pub unix_millis: i64,
    /// Another follows at once, and the device takes none for delivered before that one.
    pub has_more: bool,
}

impl Stamp {
    pub fn properties(&self, node: &str) -> Vec<(String, String)> {
        let id = format!("{:016x}-{}", self.stream, self.number);
        vec![
            ("id".into(), id),
            ("time".into(), self.unix_millis.to_string()),
            ("node".into(), node.into()),
        ]
    }
}

/// An error that a pod is given.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    pub code: Code,
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Code {
    Denied,
    Invalid,
    TooLarge,
    Full,
    Busy,
    Gone,
    NoAcknowledge,
    Io,
}

impl Code {
    pub fn with(self, message: impl Into<String>) -> Fault {
        Fault { code: self, message: message.into() }
    }
}

/// As a resource's name may end, and short enough for a label.
pub fn check_device_name(name: &str) -> Result<(), &'static str> {
    let is_edge = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_sound = name.len() <= 63
        && name.starts_with(is_edge)
        && name.ends_with(is_edge)
        && name.chars().all(|c| is_edge(c) || c == '-');
    is_sound.then_some(()).ok_or("a device's name has up to 63 small letters, digits and inner '-'")
}

/// Of a filter within a namespace. A broker ends the connection over some of what this refuses.
pub fn check_filter(filter: &str) -> Result<(), &'static str> {
    let is_odd = |c: char| {
        c.is_control() || ('\u{fdd0}'..='\u{fdef}').contains(&c) || u32::from(c) & 0xfffe == 0xfffe
    };
    let levels = || filter.split('/');
    if filter.len() > MAX_TOPIC_BYTES || levels().count() > 32 {
        Err("a topic has at most 256 bytes and 32 levels")
    } else if filter.contains(is_odd) {
        Err("a topic has no control characters")
    } else if filter.starts_with(['/', '$']) || levels().any(|level| level == "..") {
        Err(
            "a topic lies within its namespace, so it has no level `..` and starts with neither / nor $",
        )
    } else if levels().any(str::is_empty) {
        Err("no level of a topic is empty")
    } else if levels().any(|level| level.len() > 1 && level.contains(['+', '#']))
        || filter.contains("#/")
    {
        Err("+ stands for a whole level, and # for all the last ones")
    } else {
        Ok(())
    }
}

pub fn check_topic(topic: &str) -> Result<(), &'static str> {
    check_filter(topic)?;
    (!topic.contains(['+', '#'])).then_some(()).ok_or("a message's topic has no wildcard")
}

/// Whether `outer` matches every topic that `inner` does, which may be a topic itself.
pub fn covers(outer: &str, inner: &str) -> bool {
    let mut inner = inner.split('/');
    for level in outer.split('/') {
        match (level, inner.next()) {
            ("#", _) => return true,
            ("+", Some(other)) if other != "#" => {}
            (_, other) if other == Some(level) => {}
            _ => return false,
        }
    }
    inner.next().is_none()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_filter_covers_what_it_cannot_miss() {
        for (outer, inner, expected) in [
            ("a/#", "a", true),
            ("a/#", "a/+/c", true),
            ("a/+", "a/b", true),
            ("a/+", "a/+", true),
            ("a/+", "a/#", false),
            ("a/+", "a", false),
            ("a/b", "a/+", false),
            ("a", "a/b", false),
            ("a/#", "#", false),
            ("a/#", "ab", false),
        ] {
            assert_eq!(covers(outer, inner), expected, "{outer} {inner}");
        }
    }

    #[test]
    fn no_filter_leaves_its_namespace_or_upsets_a_broker() {
        for good in ["a", "#", "+/b/#", "kjøl rom/°C", "a/$b"] {
            assert_eq!(check_filter(good), Ok(()), "{good}");
        }
        let long = "x".repeat(257);
        for bad in [
            "",
            "/a",
            "a/",
            "../other/#",
            "$share/g/a",
            "a/#/b",
            "a#",
            "a+/b",
            "a\0",
            "a\u{ffff}",
            &long,
        ] {
            assert!(check_filter(bad).is_err(), "{bad:?}");
        }
        assert!(check_topic("a/+").is_err());
    }
}
