//! Which cluster a client command talks to.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use skerry_controller::{Kubeconfig, KubeconfigError};
use skerry_io::BrokerUrl;
use skerry_io::files::{create_private_dir, write_private};
use skerry_objects::manifest;

use crate::files::read_up_to;

const VARIABLE: &str = "SKERRY_CONFIG";
const POINTER: &str = "last-dev.json";
const POINTER_FORMAT: u32 = 1;

#[derive(Default, clap::Args)]
#[command(next_help_heading = "Options of the client commands")]
pub(crate) struct Options {
    /// The cluster's admin.conf [default: $SKERRY_CONFIG, or else that of the last `skerry dev`]
    #[arg(long, global = true, alias = "kubeconfig", value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// The context of that file to use
    #[arg(long, global = true, value_name = "NAME")]
    pub context: Option<String>,
    /// The namespace to work in
    #[arg(short, long, global = true)]
    pub namespace: Option<String>,
    /// Act as this user, or as system:serviceaccount:NAMESPACE:NAME
    #[arg(long = "as", global = true, value_name = "USER")]
    pub as_user: Option<String>,
    /// Act as a member of this group; may be repeated
    #[arg(long, global = true, value_name = "GROUP", requires = "as_user")]
    pub as_group: Vec<String>,
    /// Reach the config's broker at this address, such as wss://HOST:443 [default: $SKERRY_VIA]
    #[arg(long, global = true, value_name = "URL")]
    pub via: Option<String>,
    /// Go through this HTTP proxy: http://[USER:PASSWORD@]HOST:PORT [default: $SKERRY_PROXY]
    #[arg(long, global = true, value_name = "URL")]
    pub proxy: Option<String>,
    /// The CA of a proxy that inspects TLS [default: $SKERRY_EXTRA_CA]
    #[arg(long, global = true, value_name = "FILE")]
    pub extra_ca: Option<PathBuf>,
}

/// Names the dev cluster that was started last.
#[derive(Serialize, Deserialize)]
struct Pointer {
    version: u32,
    config: PathBuf,
}

impl Options {
    pub(crate) fn explicit_namespace(&self) -> Option<&str> {
        self.namespace.as_deref().filter(|namespace| !namespace.is_empty())
    }

    pub(crate) fn load(&self) -> Result<(PathBuf, Kubeconfig)> {
        let (path, mut config) = self.read(Kubeconfig::parse)?;
        let or_variable = |flag: &Option<String>, name| {
            flag.clone().or(env::var(name).ok().filter(|it| !it.is_empty()))
        };
        if let Some(url) = or_variable(&self.via, "SKERRY_VIA") {
            url.parse::<BrokerUrl>()?.expose().clone_into(&mut config.credentials.broker.url);
        }
        let ca = self.extra_ca.clone().or(or_variable(&None, "SKERRY_EXTRA_CA").map(PathBuf::from));
        let proxy = or_variable(&self.proxy, "SKERRY_PROXY");
        config.credentials.detour = skerry_agent::detour(proxy.as_deref(), ca.as_deref())?;
        Ok((path, config))
    }

    /// Gives the config in use, and the context that was asked for, to `parse`.
    pub(crate) fn read<T>(
        &self,
        parse: impl FnOnce(&[u8], Option<&str>) -> Result<T, KubeconfigError>,
    ) -> Result<(PathBuf, T)> {
        let (path, origin) = match (self.config.clone(), from_environment()) {
            (Some(path), _) => (path, "--config"),
            (None, Some(path)) => (path, VARIABLE),
            (None, None) => (last_dev()?, "the last `skerry dev`"),
        };
        let read = || -> Result<T> {
            if path.is_dir() {
                bail!("it is a directory; name the admin.conf inside the data directory");
            }
            let bytes = read_up_to(&path, manifest::MAX_BYTES as u64)?;
            Ok(parse(&bytes, self.context.as_deref())?)
        };
        let config = read()
            .with_context(|| format!("cannot use the config {} (from {origin})", path.display()))?;
        Ok((path, config))
    }
}

pub(crate) fn from_environment() -> Option<PathBuf> {
    env::var_os(VARIABLE).filter(|path| !path.is_empty()).map(PathBuf::from)
}

/// Skerry's part of the user's XDG data directory.
pub(crate) fn user_dir() -> Result<PathBuf> {
    let given = env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|dir| dir.is_absolute());
    let data = given.or_else(|| Some(env::home_dir()?.join(".local/share")));
    Ok(data.context("there is no home directory; set HOME or XDG_DATA_HOME")?.join("skerry"))
}

pub(crate) fn remember_dev(config: &Path) -> Result<()> {
    let dir = user_dir()?;
    let pointer = Pointer { version: POINTER_FORMAT, config: config.to_owned() };
    create_private_dir(&dir)?;
    Ok(write_private(&dir.join(POINTER), &serde_json::to_vec(&pointer)?)?)
}

fn last_dev() -> Result<PathBuf> {
    let path = user_dir().unwrap_or_default().join(POINTER);
    let pointer = std::fs::read(&path).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
    match pointer {
        Some(Pointer { version: POINTER_FORMAT, config }) => Ok(config),
        _ => bail!(
            "no cluster is configured: there is no --config, {VARIABLE} is not set, and {} names \
             no dev cluster\nStart one with `skerry dev`, or pass a controller's admin.conf with \
             --config.",
            path.display()
        ),
    }
}
