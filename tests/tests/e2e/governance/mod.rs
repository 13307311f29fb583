//! Access, admission, monitoring and GitOps.
