//! Which labels a device may give itself. Any label can draw a workload and its Secrets, so a device
//! chooses only once, when it enrols, and only as far as its token lets it. Pure.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::json::Labels;

/// Only a node that has it as "true" is sent the Ingresses and their TLS keys.
pub(crate) const INGRESS: &str = "skerry.dev/ingress";
pub(crate) const HOSTNAME: &str = "kubernetes.io/hostname";
pub(crate) const ARCH: &str = "kubernetes.io/arch";
pub(crate) const OS: &str = "kubernetes.io/os";
/// These follow the device, since a new system image changes them.
const FACTS: [&str; 4] = [HOSTNAME, ARCH, OS, "skerry.dev/engine"];
/// As in Kubernetes, with its subdomains.
const RESERVED: &str = "node-restriction.kubernetes.io";

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct LabelTerms {
    /// Every device gets these.
    pub labels: Labels,
    /// The keys that a device may set. `None` for all that are not reserved.
    pub allow_labels: Option<BTreeSet<String>>,
}

impl LabelTerms {
    pub(crate) fn is_open(&self) -> bool {
        self.allow_labels.is_none()
    }

    /// What a device that asks for these at its enrolment gets.
    pub(crate) fn settle(&self, asked: &Labels) -> Labels {
        let may = |key: &String| {
            !is_fact(key)
                && !is_reserved(key)
                && self.allow_labels.as_ref().is_none_or(|allowed| allowed.contains(key))
        };
        let chosen = asked.iter().filter(|(key, _)| may(key));
        chosen.chain(&self.labels).map(|(key, value)| (key.clone(), value.clone())).collect()
    }
}

pub(crate) fn is_fact(key: &str) -> bool {
    FACTS.contains(&key)
}

pub(crate) fn is_reserved(key: &str) -> bool {
    let before = key.split_once('/').and_then(|(domain, _)| domain.strip_suffix(RESERVED));
    before.is_some_and(|before| before.is_empty() || before.ends_with('.'))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(text: &str) -> Labels {
        let pairs = text.split_whitespace().filter_map(|pair| pair.split_once('='));
        pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
    }

    #[test]
    fn a_device_gets_what_its_token_fixes_and_of_the_rest_what_it_allows() {
        let asked = labels(
            "a=1 b=2 kubernetes.io/hostname=x node-restriction.kubernetes.io/c=3 \
             our.node-restriction.kubernetes.io/d=4",
        );
        for (fixed, allowed, settled) in [
            ("", None, "a=1 b=2"),
            ("a=9", Some(""), "a=9"),
            ("a=9", Some("a b"), "a=9 b=2"),
            ("", Some("node-restriction.kubernetes.io/c"), ""),
            ("node-restriction.kubernetes.io/c=9", Some(""), "node-restriction.kubernetes.io/c=9"),
        ] {
            let allow_labels =
                allowed.map(|keys: &str| keys.split_whitespace().map(str::to_owned).collect());
            let terms = LabelTerms { labels: labels(fixed), allow_labels };
            assert_eq!(terms.settle(&asked), labels(settled), "{terms:?}");
        }
    }
}
