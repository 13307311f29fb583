//! What an agent tells the controller about itself.

use skerry_protocol::status::Cause;
use skerry_protocol::{Hello, Resources, capability, keys};
use skerry_sandbox::Sandbox;

use crate::{AgentError, RunArgs, machine};

/// Says how guests run, so that a `nodeSelector` can keep heavy ones off an interpreter.
const ENGINE_LABEL: &str = "skerry.dev/engine";

pub(crate) fn hello(
    args: &RunArgs,
    sandbox: &Sandbox,
    capacity: Resources,
    allocatable: Resources,
    last_stop: Cause,
) -> Result<Hello, AgentError> {
    let host_path = (!args.allow_paths.is_empty()).then_some(capability::HOST_PATH);
    let ingress = args.ingress_address.map(|_| capability::INGRESS);
    let fingerprint = sandbox.fingerprint();
    let engine = fingerprint.split('-').next().unwrap_or_default();
    let runs_by = if sandbox.target().is_interpreted() { "pulley" } else { "cranelift" };
    let given = args.labels.iter().filter(|(key, _)| key != ENGINE_LABEL).cloned();
    if args.max_containers.is_some_and(|wanted| wanted > capacity.containers) {
        let fit = capacity.containers;
        tracing::warn!("--max-containers is more than the address space holds; offering {fit}");
    }
    Ok(Hello {
        run: u64::from_le_bytes(keys::random()?),
        agent_version: env!("CARGO_PKG_VERSION").into(),
        capabilities: [
            capability::PODS,
            capability::VOLUMES,
            capability::HOST,
            capability::CHARTER,
            capability::EDGE,
        ]
        .into_iter()
        .chain(host_path)
        .chain(ingress)
        .chain(args.launch.as_ref().map(|_| capability::UPGRADE))
        .map(String::from)
        .chain(args.devices.iter().map(|it| format!("{}{}", capability::DEVICE, it.name)))
        .collect(),
        architecture: machine::architecture().into(),
        operating_system: std::env::consts::OS.into(),
        os_image: machine::os_image(),
        kernel: machine::kernel(),
        runtime: engine.replacen("wasmtime", "wasmtime://", 1),
        capacity,
        allocatable,
        labels: [(ENGINE_LABEL.into(), runs_by.into())].into_iter().chain(given).collect(),
        host_address: args.host_address,
        peer_port: None,
        ingress_address: args.ingress_address,
        assignment: None,
        site: None,
        keep_alive_seconds: 0,
        last_stop,
    })
}
