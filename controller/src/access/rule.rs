//! One rule of a role.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::action::{Action, Resource, Target};
use crate::json::Json;

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Rule {
    verbs: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    api_groups: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    resources: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    resource_names: Vec<String>,
    #[serde(rename = "nonResourceURLs", skip_serializing_if = "Vec::is_empty")]
    urls: Vec<String>,
}

fn lists(list: &[String], word: &str) -> bool {
    list.iter().any(|listed| listed == "*" || listed == word)
}

impl Rule {
    pub(super) fn all_of(role: &Value) -> Vec<Self> {
        role["rules"].items().iter().filter_map(|rule| Self::deserialize(rule).ok()).collect()
    }

    pub(super) fn everything() -> [Self; 2] {
        let any = || vec!["*".to_owned()];
        [
            Self { verbs: any(), api_groups: any(), resources: any(), ..Self::default() },
            Self { verbs: any(), urls: any(), ..Self::default() },
        ]
    }

    pub(super) fn is_about_paths(&self) -> bool {
        !self.urls.is_empty()
    }

    pub(super) fn allows(&self, action: &Action) -> bool {
        lists(&self.verbs, action.verb)
            && match action.target {
                Target::Path(path) => self.urls.iter().any(|url| {
                    url == path
                        || (url.ends_with('*') && path.starts_with(url.trim_end_matches('*')))
                }),
                Target::Resource(it) => {
                    let is_named = !it.name.is_empty()
                        && self.resource_names.iter().any(|name| name == it.name);
                    lists(&self.api_groups, it.group)
                        && self.resources.iter().any(|listed| names(listed, &it))
                        && (self.resource_names.is_empty() || is_named)
                }
            }
    }

    /// Everything that it allows, one by one. A `*` stays, so only another `*` allows it.
    pub(super) fn actions(&self) -> impl Iterator<Item = Action<'_>> {
        let resources = self.api_groups.iter().flat_map(move |group| {
            self.resources.iter().flat_map(move |resource| {
                let (plural, subresource) = resource.split_once('/').unwrap_or((resource, ""));
                let any_name = self.resource_names.is_empty().then_some("");
                self.resource_names.iter().map(String::as_str).chain(any_name).map(move |name| {
                    Target::Resource(Resource { group, plural, subresource, namespace: "", name })
                })
            })
        });
        let targets = resources.chain(self.urls.iter().map(|url| Target::Path(url)));
        targets.flat_map(|target| self.verbs.iter().map(move |verb| Action { verb, target }))
    }
}

fn names(listed: &str, it: &Resource) -> bool {
    match listed.split_once('/') {
        None => listed == "*" || (listed == it.plural && it.subresource.is_empty()),
        Some((plural, subresource)) => {
            (plural == "*" || plural == it.plural)
                && subresource == it.subresource
                && !subresource.is_empty()
        }
    }
}
