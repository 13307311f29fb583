//! The commands that talk to a cluster.

mod apply;
mod audit;
mod backup;
mod brokers;
mod bundle;
mod cordon;
mod dashboard;
mod delete;
mod describe;
mod diff;
mod download;
mod drain;
mod edit;
mod flags;
mod get;
mod keys;
mod label;
mod logs;
mod node;
mod pick;
mod port_forward;
mod prune;
mod push;
mod rollout;
mod taint;
mod targets;
mod token;
mod top;
mod upgrade;
mod user;
mod wait;
mod wait_for;

pub(crate) use flags::duration;

use anyhow::Result;

pub(crate) use self::dashboard::link as dashboard_link;
pub(crate) use self::token::create_token;
pub(crate) use self::wait::troubles;
use crate::config::Options;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Create or update the objects in manifests, all of them or none
    Apply(apply::Args),
    /// Show what `apply` would change. Ends with 0 for nothing, 1 for differences, 2 on an error
    Diff(apply::Manifests),
    /// Open the dashboard in a browser, by a link that logs you in once
    Dashboard(dashboard::Args),
    /// List objects
    Get(get::Args),
    /// Show objects in detail, with their events
    Describe(describe::Args),
    /// Print what a container has written
    Logs(logs::Args),
    /// Reach a port of a pod from this machine, wherever its device is
    PortForward(port_forward::Args),
    /// Delete objects
    Delete(delete::Args),
    /// Set the number of replicas
    Scale(edit::ScaleArgs),
    /// Follow, approve, undo, restart or pause the rollout of a Deployment, DaemonSet or StatefulSet
    #[command(subcommand)]
    Rollout(rollout::Command),
    /// Wait until objects meet a condition, or are gone
    Wait(wait_for::Args),
    /// Set labels with KEY=VALUE, and remove them with KEY-
    Label(label::Args),
    /// Set annotations with KEY=VALUE, and remove them with KEY-
    Annotate(label::Args),
    /// Keep new pods off a node
    Cordon(cordon::Args),
    /// Let new pods onto a node again
    Uncordon(cordon::Args),
    /// Cordon a node and evict its pods, within their disruption budgets
    Drain(drain::Args),
    /// Keep pods off a node unless they tolerate it, or take a taint off with a trailing -
    Taint(taint::Args),
    /// Change some fields of an object
    Patch(edit::PatchArgs),
    /// Show the CPU and memory in use
    #[command(subcommand)]
    Top(top::Command),
    /// Upload a Wasm file, and give it a name for `image:`
    Push(push::Args),
    /// Let devices join
    #[command(subcommand)]
    Token(token::Command),
    /// Register, approve, replace or revoke devices, or reach their hosts
    #[command(subcommand)]
    Node(node::Command),
    /// Send a new agent to devices, in batches. One that fails undoes itself, and stops the rest
    Upgrade(upgrade::Args),
    /// Reach devices that have no link, with files that a person carries
    #[command(subcommand)]
    Bundle(bundle::Command),
    /// Tell the devices where the controller is moving to
    #[command(subcommand)]
    Brokers(brokers::Command),
    /// Rotate the cluster's keys
    #[command(subcommand)]
    Keys(keys::Command),
    /// Let people in
    #[command(subcommand)]
    User(user::Command),
    /// Write the whole cluster to one file: its keys, objects and images
    Backup(backup::Args),
    /// List who changed what, and when, with the attempts that were refused
    Audit(audit::Args),
}

impl Command {
    pub(crate) async fn run(self, options: &Options) -> Result<()> {
        match self {
            Self::Apply(args) => apply::run(args, options).await,
            Self::Diff(manifests) => diff::run(manifests, options).await,
            Self::Dashboard(args) => dashboard::run(args, options).await,
            Self::Get(args) => get::run(args, options).await,
            Self::Describe(args) => describe::run(args, options).await,
            Self::Logs(args) => logs::run(args, options).await,
            Self::PortForward(args) => port_forward::run(args, options).await,
            Self::Delete(args) => delete::run(args, options).await,
            Self::Scale(args) => edit::scale(args, options).await,
            Self::Rollout(command) => rollout::run(command, options).await,
            Self::Wait(args) => wait_for::run(args, options).await,
            Self::Label(args) => label::run(label::Map::Labels, args, options).await,
            Self::Annotate(args) => label::run(label::Map::Annotations, args, options).await,
            Self::Cordon(args) => cordon::run(true, &args, options).await,
            Self::Uncordon(args) => cordon::run(false, &args, options).await,
            Self::Drain(args) => drain::run(args, options).await,
            Self::Taint(args) => taint::run(args, options).await,
            Self::Audit(args) => audit::run(args, options).await,
            Self::Backup(args) => backup::run(args, options).await,
            Self::Patch(args) => edit::patch(args, options).await,
            Self::Top(command) => top::run(command, options).await,
            Self::Push(args) => push::run(args, options).await,
            Self::Node(command) => node::run(command, options).await,
            Self::Upgrade(args) => upgrade::run(args, options).await,
            Self::Bundle(command) => bundle::run(command, options).await,
            Self::Brokers(command) => brokers::run(command, options).await,
            Self::Keys(command) => keys::run(command, options).await,
            Self::User(command) => user::run(command, options).await,
            Self::Token(command) => token::run(command, options).await,
        }
    }
}
