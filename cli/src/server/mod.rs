//! The commands that run a cluster.

pub(crate) mod controller;
pub(crate) mod dev;
pub(crate) mod downgrade;
pub(crate) mod restore;

use std::env;
use std::io::IsTerminal;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use skerry_agent::compiler::compile_for;
use skerry_controller::{CompileJob, Config, Controller, Place};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::output::{say, shell_word};

/// Kubernetes' usual port.
const API_PORT: u16 = 6443;

/// A controller with its own broker, and this program as its compiler.
fn config(data_dir: PathBuf, mqtt_listen: SocketAddr) -> Config {
    Config {
        compiler: Some(Arc::new(|job: CompileJob| {
            Box::pin(async move {
                let compiled = compile_for(&job.wasm, &job.out, &job.target, &job.engine).await;
                compiled.map_err(|error| error.to_string())
            })
        })),
        ..Config::new(data_dir, mqtt_listen, (mqtt_listen.ip(), API_PORT).into())
    }
}

/// Only what goes wrong, unless `SKERRY_LOG` asks for more.
fn log_warnings() {
    if std::env::var_os("SKERRY_LOG").is_some_and(|setting| !setting.is_empty()) {
        return skerry_agent::init_logging();
    }
    let colour = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_ansi(colour);
    let lines = lines.without_time().with_target(false).log_internal_errors(false);
    let filter = Targets::new().with_target("skerry", Level::WARN);
    let _ = tracing_subscriber::registry().with(lines).with(filter).try_init();
}

async fn tell_if_held(controller: &Controller, place: Place<'_>) {
    if controller.is_held().await {
        say(format_args!(
            "The controller is HELD: it was restored from a backup, and sends the devices nothing.\n\
             To list what they would stop:\n  {} restore {}\n\
             To let them follow:\n  {}\n",
            program(),
            place_flags(place),
            resume_command(place)
        ));
    }
}

fn resume_command(place: Place<'_>) -> String {
    format!("{} restore --resume {}", program(), place_flags(place))
}

/// The flags without which the store cannot be opened.
fn place_flags(place: Place<'_>) -> String {
    let key = place.secrets_key.map(|key| format!(" --secrets-key {}", shell_path(key)));
    // Either may hold a password.
    let store = if place.store.is_some() { " --store URL --broker URL" } else { "" };
    format!("--data-dir {}{}{store}", shell_path(place.dir), key.unwrap_or_default())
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
