//! Hosts of a test's own, each in a network namespace.
