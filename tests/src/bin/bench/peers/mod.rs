//! The orchestrators that Skerry is compared with.

pub(crate) mod kubernetes;
pub(crate) mod nomad;
