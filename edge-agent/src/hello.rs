//! What an agent tells the controller about itself.

use skerry_protocol::status::Cause;
use skerry_protocol::{Hello, Resources, capability, keys};
use skerry_sandbox::Sandbox;

use crate::{AgentError, RunArgs, machine};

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
    Ok(Hello {
        run: u64::from_le_bytes(keys::random()?),
        agent_version: env!("CARGO_PKG_VERSION").into(),
        capabilities: [capability::PODS]
            .into_iter()
            .chain(host_path)
            .chain(ingress)
            .map(String::from)
            .collect(),
        architecture: machine::architecture().into(),
        operating_system: std::env::consts::OS.into(),
        os_image: machine::os_image(),
        kernel: machine::kernel(),
        runtime: engine.replacen("wasmtime", "wasmtime://", 1),
        capacity,
        allocatable,
        labels: args.labels.clone(),
        host_address: args.host_address,
        peer_port: None,
        ingress_address: args.ingress_address,
        assignment: None,
        site: None,
        keep_alive_seconds: 0,
        last_stop,
    })
}
