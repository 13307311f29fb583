//! What several topics share.

pub(crate) mod mqtt;
pub(crate) mod web;
