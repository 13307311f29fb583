//! Deployments in mid-rollout.
