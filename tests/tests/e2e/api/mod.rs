//! The API's semantics, beside those of Kubernetes.
