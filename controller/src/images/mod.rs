//! The image store: Wasm files by digest, how they come in, and how they go out to devices.

mod blobs;
pub(crate) mod cosign;
mod kept;
mod parcels;
mod referrers;
mod registry;
pub(crate) mod signed;
mod signers;

pub(crate) use blobs::Blobs;
pub(crate) use kept::Kept;
pub(crate) use parcels::Parcels;
pub use parcels::{CompileJob, Compiler};
pub(crate) use registry::{Pull, Pulled, Registries, registry_login};
pub(crate) use signers::Signers;
#[cfg(test)]
pub(crate) use signers::testing;
