//! The pod network between devices.
