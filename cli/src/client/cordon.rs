//! `skerry cordon` and `skerry uncordon`.

use std::cell::RefCell;

use anyhow::Result;
use serde_json::json;
use skerry_objects::Kind;

use super::edit::{Edit, each};
use super::flags::DryRunFlag;
use super::targets::{BareType, Targets};
use crate::api::Api;
use crate::config::Options;
use crate::json;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The nodes, as NAME or node/NAME
    #[arg(value_name = "NODE", required_unless_present = "selector", conflicts_with = "selector")]
    nodes: Vec<String>,
    /// The nodes with these labels, as in site=north
    #[arg(short = 'l', long)]
    selector: Option<String>,
    #[command(flatten)]
    pub(super) dry_run: DryRunFlag,
}

pub(super) async fn run(cordoned: bool, args: &Args, options: &Options) -> Result<()> {
    set(cordoned, args, options).await.map(drop)
}

/// Returns the connection and the names of the nodes.
pub(super) async fn set(
    cordoned: bool,
    args: &Args,
    options: &Options,
) -> Result<(Api, Vec<String>)> {
    let typed =
        |name: &String| if name.contains('/') { name.clone() } else { format!("node/{name}") };
    let words = match args.nodes.is_empty() {
        true => vec!["node".to_owned()],
        false => args.nodes.iter().map(typed).collect(),
    };
    let targets = Targets { words, selector: args.selector.clone(), ..Targets::default() };
    let selection = targets.open(options, BareType::Refused).await?;
    let verb = if cordoned { "cordon" } else { "uncordon" };
    selection.only(&[Kind::Node], verb)?;
    let (api, names) = (selection.api.clone(), RefCell::new(Vec::new()));
    each(selection, args.dry_run.mode, async |_, node| {
        names.borrow_mut().push(json::name(node).to_owned());
        if (node["spec"]["unschedulable"] == true) == cordoned {
            return Ok(Edit::nothing(format!("already {verb}ed")));
        }
        let patch = json!({ "spec": { "unschedulable": cordoned.then_some(true) } });
        Ok(Edit::merge(patch, &format!("{verb}ed")))
    })
    .await?;
    Ok((api, names.into_inner()))
}
