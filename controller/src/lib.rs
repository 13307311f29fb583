//! Skerry's controller: the API, the store, the reconcilers, the scheduler, the fleet link, the image
//! store and the embedded broker. `docs/architecture.md` shows how they fit.

pub mod backup;
#[doc(hidden)]
pub mod simulation;

mod access;
mod addresses;
mod admission;
mod api;
mod audit;
mod authority;
mod broker;
mod budget;
mod core;
mod data_dir;
mod directory;
mod disruption;
mod effects;
mod engine;
mod error;
mod events;
mod fleet;
mod gateway;
mod https;
mod images;
mod json;
mod key_file;
mod kubeconfig;
mod network;
mod output;
mod pins;
mod reconcile;
mod scheduler;
mod server;
mod state;
mod store;
mod tenancy;
mod time;
mod trust;
mod upkeep;
mod view;
mod volumes;
mod wake;
mod work;

pub use authority::AuthorityError;
pub use data_dir::Place;
pub use error::StartError;
pub use https::Limits;
pub use images::{CompileJob, Compiler};
pub use kubeconfig::{Kubeconfig, KubeconfigError, NewUser};
pub use server::{Config, Controller, OutsideBroker, REPLACE_AFTER};
pub use store::{SharedStore, StoreError, StoreUrl, StoreUrlError};
