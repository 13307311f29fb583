//! What an agent itself serves: Ingress, and its metrics.

mod ingress;
mod metrics;
