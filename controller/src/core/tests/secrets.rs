//! Secrets in the store.
