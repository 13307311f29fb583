//! What several topics share.

pub(crate) mod consumer;
pub(crate) mod files;
pub(crate) mod mosquitto;
pub(crate) mod mqtt;
pub(crate) mod pods;
pub(crate) mod web;
