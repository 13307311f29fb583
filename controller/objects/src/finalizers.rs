//! The finalizers that the controller itself removes.

/// The object stays until the dependents that block it are gone.
pub const FOREGROUND: &str = "foregroundDeletion";
/// The object's dependents outlive it.
pub const ORPHAN: &str = "orphan";
/// A CustomResourceDefinition stays until its objects are gone.
pub const CUSTOM_OBJECTS: &str = "customresourcecleanup.apiextensions.k8s.io";
