//! ValidatingAdmissionPolicies and their bindings, compiled.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;
use skerry_objects::Kind;
use skerry_objects::cel::{Checks, Finding, Inputs};
use skerry_objects::selector::LabelSelector;

use super::Write;
use super::matching::Matching;
use crate::json::Json;
use crate::state::State;
use crate::store::Key;

/// A policy runs once for each, with a budget of its own.
const MAX_PARAMS: usize = 32;

#[derive(Default)]
pub(crate) struct Policies {
    policies: BTreeMap<Arc<str>, Policy>,
    bindings: BTreeMap<Arc<str>, Binding>,
}

pub(super) struct Policy {
    pub matching: Matching,
    /// It compiled when it was stored, but perhaps under another release.
    checks: Result<Checks, String>,
    ignores_errors: bool,
    param_kind: Value,
}

pub(super) struct Binding {
    pub name: Arc<str>,
    pub policy: String,
    pub matching: Matching,
    /// Otherwise it warns.
    pub denies: bool,
    params: Value,
}

impl Policies {
    pub(crate) fn update(&mut self, key: &Key, object: Option<&Value>) {
        match (key.kind, object) {
            (Kind::ValidatingAdmissionPolicy, None) => drop(self.policies.remove(&key.name)),
            (Kind::ValidatingAdmissionPolicyBinding, None) => drop(self.bindings.remove(&key.name)),
            (Kind::ValidatingAdmissionPolicy, Some(policy)) => {
                let spec = &policy["spec"];
                let policy = Policy {
                    matching: Matching::of(&spec["matchConstraints"]),
                    checks: Checks::compile(policy).map_err(|problems| {
                        problems.iter().take(1).map(|it| it.to_string()).collect()
                    }),
                    ignores_errors: spec["failurePolicy"] == "Ignore",
                    param_kind: spec["paramKind"].clone(),
                };
                self.policies.insert(key.name.clone(), policy);
            }
            (Kind::ValidatingAdmissionPolicyBinding, Some(binding)) => {
                let spec = &binding["spec"];
                let binding = Binding {
                    name: key.name.clone(),
                    policy: spec["policyName"].text().to_owned(),
                    matching: Matching::of(&spec["matchResources"]),
                    denies: spec["validationActions"].items().iter().any(|it| it == "Deny"),
                    params: spec["paramRef"].clone(),
                };
                self.bindings.insert(key.name.clone(), binding);
            }
            _ => {}
        }
    }

    /// Those whose rules name the write's resource and operation.
    pub(super) fn about(&self, write: &Write) -> Vec<(&Policy, &Binding)> {
        // No policy can stand in the way of its own repair.
        if let Kind::ValidatingAdmissionPolicy | Kind::ValidatingAdmissionPolicyBinding =
            write.key.kind
        {
            return Vec::new();
        }
        let bound =
            self.bindings.values().filter_map(|it| Some((self.policies.get(&*it.policy)?, it)));
        bound
            .filter(|(policy, binding)| {
                policy.matching.covers_resource(write) && binding.matching.covers_resource(write)
            })
            .collect()
    }
}

impl Policy {
    /// What speaks against a write. `inputs` has no parameters yet.
    pub(super) fn objections(
        &self,
        state: &State,
        binding: &Binding,
        about: &Key,
        inputs: Inputs,
    ) -> Vec<Finding> {
        let judged = self.checks.as_ref().map_err(String::clone).and_then(|checks| {
            let all = self.params(state, &binding.params, about)?;
            Ok(all.iter().flat_map(|params| checks.judge(Inputs { params, ..inputs })).collect())
        });
        let mut findings: Vec<Finding> = judged.unwrap_or_else(|why| {
            vec![Finding::Error(format!("failed to configure binding: {why}"))]
        });
        findings.retain(|finding| !(self.ignores_errors && matches!(finding, Finding::Error(_))));
        findings
    }

    fn params(&self, state: &State, reference: &Value, about: &Key) -> Result<Vec<Value>, String> {
        if self.param_kind.is_null() || reference.is_null() {
            return Ok(vec![Value::Null]);
        }
        let kind = state.catalog.of(&self.param_kind).map(|resource| resource.stored_as());
        let kind = kind.map_err(|it| format!("paramKind: {}", it.message))?;
        let namespace = match (kind.namespaced(), reference["namespace"].as_str()) {
            (false, Some(_)) => {
                return Err(format!("paramRef.namespace is set, and a {kind} has none"));
            }
            (true, None) if !about.kind.namespaced() => {
                return Err("paramRef needs a namespace, since the object is in none".into());
            }
            (_, given) => given.unwrap_or(&about.namespace),
        };
        let keys: Vec<Key> = match reference["name"].as_str() {
            Some(name) => vec![Key::new(kind, namespace, name)],
            None => {
                let selector = LabelSelector::from_value(&reference["selector"]);
                let near = state.view.objects.range(Key::span(kind, namespace));
                let selected = near.filter(|(_, entry)| selector.matches(&entry.meta.labels));
                selected.map(|(key, _)| key.clone()).take(MAX_PARAMS + 1).collect()
            }
        };
        if keys.len() > MAX_PARAMS {
            return Err(format!("paramRef selects more than {MAX_PARAMS} objects"));
        }
        let found = keys.iter().filter_map(|key| state.store.get(key).transpose());
        let found = found.collect::<Result<Vec<_>, _>>().map_err(|status| status.message)?;
        if found.is_empty() && reference["parameterNotFoundAction"] != "Allow" {
            return Err(
                "no params found for policy binding with `Deny` parameterNotFoundAction".into()
            );
        }
        Ok(found)
    }
}
