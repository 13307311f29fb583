//! The promises of docs/security.md.

mod broker;
mod devices;
mod doors;
mod enrolment;
mod identity;
mod pods;
mod secrets;
mod signatures;
mod text;
