//! Resolves a pod's symbolic values into a container's arguments and environment. Pure.

use std::collections::BTreeMap;
use std::net::IpAddr;

use bytes::Bytes;
use skerry_protocol::assignment::Data;
use skerry_protocol::pod::{Container, Source, Value};
use skerry_protocol::{NodeName, Resources};

use crate::ledger::Pod;
use crate::machine;

/// Linux allows a process as much. Without a limit, a few `$(A)$(A)` would fill the agent's memory.
const MAX_ENVIRONMENT_BYTES: usize = 2 << 20;

/// What the downward API tells of the node.
#[derive(Debug, Clone)]
pub(crate) struct NodeFacts {
    pub(crate) name: NodeName,
    /// As it was given.
    pub(crate) host_address: Option<IpAddr>,
    pub(crate) allocatable: Resources,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum ValueError {
    #[error("{} not found", describe(.0))]
    NoSource(Source),
    #[error("couldn't find key {1:?} in {source}", source = describe(.0))]
    NoKey(Source, String),
    #[error("the value of the variable {0} is not text; mount it as a file instead")]
    NotText(String),
    #[error("{0}[{1}] has a NUL character, which an argument cannot hold; remove it")]
    NulInArgument(&'static str, usize),
    #[error("the environment and arguments are larger than {} MiB", MAX_ENVIRONMENT_BYTES >> 20)]
    TooLarge,
}

fn describe(source: &Source) -> String {
    match source {
        Source::ConfigMap(name) => format!("configmap {name:?}"),
        Source::Secret(name) => format!("secret {name:?}"),
        Source::Labels => "the pod's labels".into(),
        Source::Annotations => "the pod's annotations".into(),
        Source::Claim(name) => format!("persistentvolumeclaim {name:?}"),
    }
}

/// Labels and annotations always exist, if only as none.
pub(crate) fn data<'a>(
    pod: &'a Pod,
    source: &Source,
    optional: bool,
) -> Result<&'a Data, ValueError> {
    static NONE: Data = Data::new();
    match pod.source(source) {
        Some(data) => Ok(data),
        None if optional || is_metadata(source) => Ok(&NONE),
        None => Err(ValueError::NoSource(source.clone())),
    }
}

fn is_metadata(source: &Source) -> bool {
    matches!(source, Source::Labels | Source::Annotations)
}

/// `None` for an optional key that is missing. Text is not expanded.
pub(crate) fn resolve(
    value: &Value,
    pod: &Pod,
    node: &NodeFacts,
) -> Result<Option<Bytes>, ValueError> {
    let share = |amount: u64, divisor: u64| amount.div_ceil(divisor.max(1)).to_string();
    let text = match value {
        Value::Key { source, key, optional } => match data(pod, source, *optional)?.get(key) {
            Some(bytes) => return Ok(Some(bytes.clone())),
            None if is_metadata(source) => String::new(),
            None if *optional => return Ok(None),
            None => return Err(ValueError::NoKey(source.clone(), key.clone())),
        },
        Value::Listing(source) => {
            let line =
                |(key, value): (_, &Bytes)| format!("{key}={:?}", String::from_utf8_lossy(value));
            data(pod, source, false)?.iter().map(line).collect::<Vec<_>>().join("\n")
        }
        Value::Text(text) => text.clone(),
        Value::PodName => pod.record.name.clone(),
        Value::PodNamespace => pod.record.namespace.clone(),
        Value::PodUid => pod.record.uid.to_string(),
        Value::PodIp => pod.record.ip.to_string(),
        Value::NodeName => node.name.to_string(),
        Value::HostIp => {
            machine::host_address(node.host_address).map(|ip| ip.to_string()).unwrap_or_default()
        }
        Value::NodeCpu { divisor } => share(node.allocatable.cpu.0, *divisor),
        Value::NodeMemory { divisor } => share(node.allocatable.memory_bytes, *divisor),
    };
    Ok(Some(text.into()))
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Invocation {
    pub(super) args: Vec<String>,
    pub(super) env: Vec<(String, String)>,
}

struct Environment {
    variables: BTreeMap<String, String>,
    /// Bytes that may still be made.
    room: usize,
}

impl Environment {
    fn spend(&mut self, bytes: usize) -> Result<(), ValueError> {
        self.room = self.room.checked_sub(bytes).ok_or(ValueError::TooLarge)?;
        Ok(())
    }

    fn set(&mut self, name: String, value: String) -> Result<(), ValueError> {
        self.spend(name.len() + value.len())?;
        self.variables.insert(name, value);
        Ok(())
    }

    /// `$(NAME)` is a variable's value, or stays as it is if there is none. `$$` is `$`.
    fn expand(&self, mut text: &str) -> Result<String, ValueError> {
        let mut expanded = String::new();
        while let Some((before, after)) = text.split_once('$') {
            expanded.push_str(before);
            let reference = after.strip_prefix('(').and_then(|inner| inner.split_once(')'));
            match reference {
                Some((name, _)) => match self.variables.get(name) {
                    Some(value) => expanded.push_str(value),
                    None => expanded.extend(["$(", name, ")"]),
                },
                None => expanded.push('$'),
            }
            text = reference.map_or(after.strip_prefix('$').unwrap_or(after), |(_, rest)| rest);
            if expanded.len() > self.room {
                return Err(ValueError::TooLarge);
            }
        }
        Ok(expanded + text)
    }
}

fn as_text(bytes: &[u8]) -> Option<String> {
    str::from_utf8(bytes).ok().filter(|text| !text.contains('\0')).map(str::to_owned)
}

pub(super) fn invocation(
    container: &Container,
    pod: &Pod,
    node: &NodeFacts,
) -> Result<Invocation, ValueError> {
    let mut env = Environment { variables: BTreeMap::new(), room: MAX_ENVIRONMENT_BYTES };
    env.set("HOSTNAME".into(), pod.record.name.clone())?;
    for from in &container.env_from {
        for (key, bytes) in data(pod, &from.source, from.optional)? {
            // Like Kubernetes, this passes over binary data.
            if let Some(text) = as_text(bytes) {
                env.set(format!("{}{key}", from.prefix), text)?;
            }
        }
    }
    for (name, value) in &container.env {
        let text = match (value, resolve(value, pod, node)?) {
            (Value::Text(text), _) if !text.contains('\0') => env.expand(text)?,
            (_, Some(bytes)) => as_text(&bytes).ok_or_else(|| ValueError::NotText(name.clone()))?,
            (_, None) => continue,
        };
        env.set(name.clone(), text)?;
    }
    for (field, words) in [("command", &container.command), ("args", &container.args)] {
        if let Some(at) = words.iter().position(|word| word.contains('\0')) {
            return Err(ValueError::NulInArgument(field, at));
        }
    }
    let mut args = Vec::from_iter(container.command.is_empty().then(|| container.name.clone()));
    for word in container.command.iter().chain(&container.args) {
        let word = env.expand(word)?;
        env.spend(word.len())?;
        args.push(word);
    }
    Ok(Invocation { args, env: env.variables.into_iter().collect() })
}

#[cfg(test)]
mod tests {
    use skerry_protocol::pod::{EnvFrom, Role};

    use super::*;
    use crate::fixtures::{container, facts, pod, spec};

    fn settings() -> Source {
        Source::ConfigMap("settings".into())
    }

    fn key(source: Source, key: &str, optional: bool) -> Value {
        Value::Key { source, key: key.into(), optional }
    }

    fn invoke(edit: impl FnOnce(&mut Container)) -> Result<Invocation, ValueError> {
        let mut container = container(Role::Main, 1);
        edit(&mut container);
        let data: &[_] = &[("A", "1"), ("B", "$(A)\n"), ("BINARY", "\0")];
        invocation(&container, &pod(spec(1), &[(settings(), data)]), &facts())
    }

    #[test]
    fn expansion() {
        let env = Environment { variables: [("A".into(), "$(A)x".into())].into(), room: 100 };
        for (text, expected) in [
            ("$(A)-$(A)", "$(A)x-$(A)x"),
            ("$(B)", "$(B)"),
            ("$$(A)", "$(A)"),
            ("$$$(A)", "$$(A)x"),
            ("$A $ é$", "$A $ é$"),
            ("$(A", "$(A"),
            ("$()", "$()"),
        ] {
            assert_eq!(env.expand(text).unwrap(), expected);
        }
    }

    #[test]
    fn later_variables_win_and_see_earlier_ones() {
        let invocation = invoke(|c| {
            c.env_from = vec![EnvFrom { source: settings(), prefix: "C_".into(), optional: false }];
            c.env = vec![
                ("C_A".into(), Value::Text("$(C_A)+$(CPUS)".into())),
                ("CPUS".into(), Value::NodeCpu { divisor: 1000 }),
                ("LABEL".into(), key(Source::Labels, "none", false)),
                ("OPTIONAL".into(), key(Source::Secret("none".into()), "k", true)),
            ];
            c.args = vec!["--cpus=$(CPUS)".into()];
        });
        let Invocation { args, env } = invocation.unwrap();
        let env: Vec<_> = env.iter().map(|(name, value)| format!("{name}={value}")).collect();
        assert_eq!(env, ["CPUS=2", "C_A=1+$(CPUS)", "C_B=$(A)\n", "HOSTNAME=pod-1", "LABEL="]);
        assert_eq!(args, ["app", "--cpus=2"]);
        assert_eq!(invoke(|c| c.command = vec!["sh".into()]).unwrap().args, ["sh"]);
    }

    #[test]
    fn what_is_missing_is_named() {
        let error = |value| invoke(|c| c.env = vec![("V".into(), value)]).unwrap_err().to_string();
        assert_eq!(error(key(Source::Secret("s".into()), "k", false)), r#"secret "s" not found"#);
        assert_eq!(
            error(key(settings(), "k", false)),
            r#"couldn't find key "k" in configmap "settings""#
        );
        assert!(error(key(settings(), "BINARY", false)).contains("variable V is not text"));
    }

    #[test]
    fn a_literal_nul_is_refused_by_name() {
        let env = vec![("V".into(), Value::Text("a\0b".into()))];
        assert_eq!(invoke(|c| c.env = env), Err(ValueError::NotText("V".into())));
        let words = || vec!["a".into(), "b\0c".into()];
        assert_eq!(invoke(|c| c.command = words()), Err(ValueError::NulInArgument("command", 1)));
        assert_eq!(invoke(|c| c.args = words()), Err(ValueError::NulInArgument("args", 1)));
    }

    #[test]
    fn an_expansion_bomb_is_refused() {
        let doubling = vec![("A".to_owned(), Value::Text("$(A)$(A)".into())); 100];
        assert_eq!(invoke(|c| c.env = doubling), Err(ValueError::TooLarge));
    }
}
