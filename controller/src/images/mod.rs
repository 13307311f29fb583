//! The image store: Wasm files by digest, how they come in, and how they go out to devices.

mod blobs;
mod kept;
mod parcels;
mod registry;

pub(crate) use blobs::Blobs;
pub(crate) use kept::Kept;
pub(crate) use parcels::Parcels;
pub use parcels::{CompileJob, Compiler};
pub(crate) use registry::{Pull, Pulled, Registries, registry_login};
