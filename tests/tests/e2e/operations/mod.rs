//! The chores of a fleet: sites, hard networks, moving, enrolling, reaching hosts, and upgrades.

mod enrolling;
mod hosts;
mod moving;
mod proxies;
mod sites;
mod upgrades;
