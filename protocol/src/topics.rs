//! The topics of one cluster.

use crate::{ClusterName, ConnectionId, Identity, UserName};

#[derive(Debug, Clone)]
pub struct Topics {
    prefix: String,
}

/// What a topic is for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Route {
    /// From one connection to the controller. Its will goes here too.
    Up(Identity, ConnectionId),
    /// From the controller to one connection.
    Down(Identity, ConnectionId),
    /// From the controller to everyone: the roll call, and its will.
    Controller,
    /// Plain manifests from a user.
    Apply(UserName),
    /// The answers to those. Any levels may follow the user's name.
    Result(UserName),
}

impl Topics {
    pub fn new(cluster: &ClusterName) -> Self {
        Self { prefix: format!("skerry/{cluster}/") }
    }

    pub fn topic(&self, route: &Route) -> String {
        let prefix = &self.prefix;
        match route {
            Route::Up(identity, connection) => format!("{prefix}up/{identity}/{connection}"),
            Route::Down(identity, connection) => format!("{prefix}down/{identity}/{connection}"),
            Route::Controller => format!("{prefix}controller"),
            Route::Apply(user) => format!("{prefix}apply/{user}"),
            Route::Result(user) => format!("{prefix}result/{user}"),
        }
    }

    pub fn route(&self, topic: &str) -> Option<Route> {
        let levels: Vec<&str> = topic.strip_prefix(&self.prefix)?.splitn(4, '/').collect();
        Some(match levels[..] {
            ["up", identity, connection] => {
                Route::Up(identity.parse().ok()?, connection.parse().ok()?)
            }
            ["down", identity, connection] => {
                Route::Down(identity.parse().ok()?, connection.parse().ok()?)
            }
            ["controller"] => Route::Controller,
            ["apply", user] => Route::Apply(user.parse().ok()?),
            ["result", user, ..] => Route::Result(user.parse().ok()?),
            _ => return None,
        })
    }

    /// What the topics of pods start with. A namespace follows.
    pub fn pods(&self) -> String {
        format!("{}pods/", self.prefix)
    }

    /// The rest of such a topic or filter, from its namespace on.
    pub fn of_pods<'a>(&self, topic: &'a str) -> Option<&'a str> {
        topic.strip_prefix(&self.prefix)?.strip_prefix("pods/")
    }

    /// The filter for every [`Route::Up`].
    pub fn all_up(&self) -> String {
        format!("{}up/+/+", self.prefix)
    }

    /// The filter for every [`Route::Apply`].
    pub fn all_apply(&self) -> String {
        format!("{}apply/+", self.prefix)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn routes_have_fixed_topics() {
        let topics = Topics::new(&"fleet".parse().unwrap());
        let node: Identity = "node_pi".parse().unwrap();
        for (route, topic) in [
            (
                Route::Up(node.clone(), ConnectionId(255)),
                "skerry/fleet/up/node_pi/00000000000000ff",
            ),
            (Route::Down(node, ConnectionId(1)), "skerry/fleet/down/node_pi/0000000000000001"),
            (Route::Controller, "skerry/fleet/controller"),
            (Route::Apply("admin".parse().unwrap()), "skerry/fleet/apply/admin"),
            (Route::Result("admin".parse().unwrap()), "skerry/fleet/result/admin"),
        ] {
            assert_eq!(topics.topic(&route), topic);
            assert_eq!(topics.route(topic), Some(route));
        }
        for other in
            ["skerry/other/controller", "skerry/fleet/down/node_pi/+", "skerry/fleet/result/#"]
        {
            assert_eq!(topics.route(other), None, "{other}");
        }
    }
}
