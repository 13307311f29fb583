//! What a container is given.

use std::path::PathBuf;
use std::sync::Arc;

use skerry_podnet::PodNet;

use crate::{Capacity, Edge, Output, edge};

#[derive(Clone)]
pub struct Config {
    /// The whole argument vector, starting with the program's name.
    pub args: Vec<String>,
    pub env: Vec<(String, String)>,
    pub mounts: Vec<Mount>,
    /// In bytes. It covers the full size of every memory and table of every live instance, and
    /// what the host holds for them: handles, socket buffers and HTTP state. A small Rust
    /// program needs about 2 MiB. Going past it ends the container as
    /// [`Exit::OutOfMemory`](crate::Exit).
    pub memory_limit: Option<u64>,
    pub cpu: Cpu,
    /// Where a [`Kind::HttpHandler`](crate::Kind) is served, in the pod's network. Other kinds
    /// ignore it.
    pub http_port: u16,
    /// The pod's network. The container takes its own [`PodNet::for_container`] from it.
    pub net: PodNet,
    pub output: Arc<dyn Output>,
    pub edge: Arc<dyn Edge>,
}

impl Config {
    /// No arguments, environment, mounts, limits, topics or devices, and port 80.
    pub fn new(net: PodNet, output: Arc<dyn Output>) -> Self {
        Self {
            args: Vec::new(),
            env: Vec::new(),
            mounts: Vec::new(),
            memory_limit: None,
            cpu: Cpu::default(),
            http_port: 80,
            net,
            output,
            edge: Arc::new(edge::Closed),
        }
    }
}

/// A container's claim on the processors, in thousandths of a core.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cpu {
    /// Its weight when guests compete. Anything under 10, no request included, counts as 10.
    /// Short bursts that add up to under a tenth of a core go first whatever the request.
    pub request_millis: u32,
    /// What it may use at most, even on an idle node.
    pub limit_millis: Option<u32>,
}

/// A host directory that the guest sees at `guest_path`. The guest has no other files.
///
/// Paths and symbolic links are resolved at each open and never leave the directory. A guest uses
/// the mount with the longest matching path; an outer mount does not list an inner one.
///
/// - **Atomic updates**: mount the volume's own directory, make each file a *relative* link to
///   `..data/FILE`, and swap the `..data` link by renaming. The next open sees the new version.
///   The directory itself is held open, so replacing it goes unnoticed.
/// - **Single files**: WASI can only mount directories. For `/etc/app/app.conf`, make a private
///   directory that holds `app.conf` (a copy, or a hard link if writes must show in the volume)
///   and mount it at `/etc/app`. Files with the same parent share that directory. If the file
///   lies inside another mount, put it into this container's own copy of that directory instead.
#[derive(Clone, Debug)]
pub struct Mount {
    pub host_path: PathBuf,
    pub guest_path: String,
    pub read_only: bool,
    /// Without one, its size is not limited.
    pub capacity: Option<Arc<Capacity>>,
}
