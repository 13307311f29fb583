//! The rules of every Ingress, merged into one list.

use std::fmt;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ingress {
    /// The first that matches wins.
    pub routes: Vec<Route>,
    /// The first that names the host wins, then the first whose wildcard fits, then the first that
    /// names no host.
    pub certificates: Vec<HostCertificate>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Route {
    /// A name, a wildcard such as `*.example.com`, or empty for any.
    pub host: String,
    pub path: PathRule,
    pub backend: Backend,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum PathRule {
    Exact(String),
    /// Whole segments: `/a` and `/a/` both match `/a` and `/a/b`, and neither matches `/ab`.
    Prefix(String),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Backend {
    pub namespace: String,
    pub service: String,
    /// The Service's port. `None` when the Ingress names one that it does not have.
    pub port: Option<u16>,
}

/// The PEM of a `kubernetes.io/tls` Secret.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostCertificate {
    pub hosts: Vec<String>,
    /// As `namespace/name`.
    pub secret: String,
    pub chain: Bytes,
    pub key: Bytes,
}

impl fmt::Debug for HostCertificate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "HostCertificate({} for {:?})", self.secret, self.hosts)
    }
}

/// `host` is in lower case, without a port. A wildcard stands for exactly one label.
pub fn host_matches(pattern: &str, host: &str) -> bool {
    match pattern.strip_prefix("*.") {
        Some(rest) => {
            host.split_once('.').is_some_and(|(one, tail)| !one.is_empty() && tail == rest)
        }
        None => pattern.is_empty() || pattern == host,
    }
}

impl Ingress {
    pub fn backend(&self, host: &str, path: &str) -> Option<&Backend> {
        let mut routes = self.routes.iter();
        let route =
            routes.find(|route| host_matches(&route.host, host) && route.path.matches(path));
        route.map(|route| &route.backend)
    }
}

impl PathRule {
    fn matches(&self, path: &str) -> bool {
        match self {
            Self::Exact(exact) => exact == path,
            Self::Prefix(prefix) => path
                .strip_prefix(prefix.trim_end_matches('/'))
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('/')),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_and_paths_match_as_in_kubernetes() {
        for (pattern, host, matches) in [
            ("", "a.test", true),
            ("a.test", "b.a.test", false),
            ("*.a.test", "b.a.test", true),
            ("*.a.test", "c.b.a.test", false),
            ("*.a.test", "a.test", false),
        ] {
            assert_eq!(host_matches(pattern, host), matches, "{pattern} {host}");
        }
        let (exact, prefix) =
            (|p: &str| PathRule::Exact(p.into()), |p: &str| PathRule::Prefix(p.into()));
        for (rule, path, matches) in [
            (prefix("/"), "/any", true),
            (prefix("/a/"), "/a", true),
            (prefix("/a"), "/a/b", true),
            (prefix("/a"), "/ab", false),
            (exact("/a"), "/a", true),
            (exact("/a"), "/a/", false),
        ] {
            assert_eq!(rule.matches(path), matches, "{rule:?} {path}");
        }
    }
}
