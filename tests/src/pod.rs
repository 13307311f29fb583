//! A pod as the API shows it.

use std::fmt;

use serde_json::Value;

/// The fields that tests ask about most. The rest is in the JSON.
#[derive(Clone)]
pub struct Pod(pub Value);

impl Pod {
    /// The string at a JSON pointer, or an empty one.
    pub fn text(&self, pointer: &str) -> &str {
        self.0.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        self.text("/metadata/name")
    }

    pub fn node(&self) -> &str {
        self.text("/spec/nodeName")
    }

    pub fn ip(&self) -> &str {
        self.text("/status/podIP")
    }

    pub fn phase(&self) -> &str {
        self.text("/status/phase")
    }

    /// Null if the pod has no condition of this type.
    pub fn condition(&self, name: &str) -> &Value {
        find(&self.0["status"]["conditions"], "type", name).unwrap_or(&Value::Null)
    }

    /// The status of a container or an init container; null if it has none yet.
    pub fn container(&self, name: &str) -> &Value {
        let among = |list: &str| find(&self.0["status"][list], "name", name);
        among("containerStatuses")
            .or_else(|| among("initContainerStatuses"))
            .unwrap_or(&Value::Null)
    }

    /// Of all containers together.
    pub fn restarts(&self) -> u64 {
        let containers = self.0["status"]["containerStatuses"].as_array().into_iter().flatten();
        containers.filter_map(|container| container["restartCount"].as_u64()).sum()
    }

    /// Ready, and not being deleted.
    pub fn is_ready(&self) -> bool {
        self.condition("Ready")["status"] == "True"
            && self.text("/metadata/deletionTimestamp").is_empty()
    }
}

fn find<'a>(list: &'a Value, key: &str, value: &str) -> Option<&'a Value> {
    list.as_array()?.iter().find(|item| item[key] == value)
}

impl fmt::Debug for Pod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\n{} on {:?}: {}", self.name(), self.node(), self.0["status"])
    }
}
