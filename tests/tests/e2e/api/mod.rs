//! The API's semantics, beside those of Kubernetes.

mod answer;
mod differential;
mod operator;
mod script;
mod servers;
