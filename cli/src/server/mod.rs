//! The commands that run a cluster.

pub(crate) mod controller;
pub(crate) mod dev;

use std::env;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use skerry_agent::compiler::compile_for;
use skerry_controller::{CompileJob, Config};
use tokio::signal::unix::{SignalKind, signal};

use crate::output::shell_word;

/// A controller with its own broker, and this program as its compiler.
fn config(data_dir: PathBuf, mqtt_listen: SocketAddr) -> Config {
    Config {
        data_dir,
        mqtt_listen,
        advertise: None,
        outside_broker: None,
        insecure_registries: Vec::new(),
        replace_after: skerry_controller::REPLACE_AFTER,
        compiler: Some(Arc::new(|job: CompileJob| {
            Box::pin(async move {
                let compiled = compile_for(&job.wasm, &job.out, &job.target, &job.engine).await;
                compiled.map_err(|error| error.to_string())
            })
        })),
    }
}

/// Resolves on SIGINT or SIGTERM, including one that comes before it is awaited.
fn stop_signal() -> Result<impl Future<Output = ()>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

/// What runs this program from any directory: its name if that is on the path, or else its file.
fn program() -> String {
    const NAME: &str = "skerry";
    let Ok(this) = env::current_exe() else { return NAME.to_owned() };
    let path = env::var_os("PATH").unwrap_or_default();
    let found = env::split_paths(&path).find_map(|dir| dir.join(NAME).canonicalize().ok());
    if found.is_some() && found == this.canonicalize().ok() {
        NAME.to_owned()
    } else {
        shell_path(&this)
    }
}

fn shell_path(path: &Path) -> String {
    shell_word(std::path::absolute(path).as_deref().unwrap_or(path).display())
}
