//! `skerry restore`.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use skerry_controller::backup::{self, NodePreview};
use skerry_controller::{Config, Controller, Place};
use skerry_protocol::api::{Method, Request};

use super::{controller, place_flags, program, resume_command};
use crate::api::{Api, SKERRY_API};
use crate::config::Options;
use crate::files::STDIN;
use crate::output::{Columns, cells, count, note, say};
use crate::signal::stop_signal;

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Args {
    /// What `skerry backup` wrote; - is standard input. Leave it out to go on with an earlier restore
    file: Option<PathBuf>,
    /// Let the devices follow the restored cluster
    #[arg(long)]
    resume: bool,
    /// How long nodes have to connect and say what they run
    #[arg(long, value_name = "TIME", value_parser = crate::client::duration, default_value = "45s")]
    wait: Duration,
    #[command(flatten)]
    controller: controller::Args,
}

pub(crate) async fn run(args: Args) -> Result<()> {
    super::log_warnings();
    let config = args.controller.config()?;
    let (dir, kept) = (config.data_dir.clone(), config.place());
    let place = || format!("cannot restore in {}", dir.display());
    if let Some(file) = &args.file {
        unpack(file, kept).with_context(place)?;
    }
    if args.file.is_some() || !args.resume {
        let nodes = match backup::is_held(kept) {
            Err(error) if error.is_in_use() => ask_running(&dir, args.wait).await?,
            held => {
                ensure!(held.with_context(place)?, "{} is not held by a restore", dir.display());
                run_held(config.clone(), args.wait).await.with_context(|| {
                    format!(
                        "cannot list what would change, but {} is restored. Run this command again without the file",
                        dir.display()
                    )
                })?
            }
        };
        say(report(&nodes));
    }
    if !args.resume {
        say(format_args!(
            "The controller is held: the devices are sent nothing, and run what they ran before.\n\
             You can run it as it is, and apply what the backup lacks. This command lists again\n\
             when it is given no file. To let the devices follow:\n  {}",
            resume_command(kept),
        ));
        return Ok(());
    }
    let (was_held, running) = match backup::resume(kept) {
        Err(error) if error.is_in_use() => {
            let request = Request::new(Method::Post, format!("{SKERRY_API}/restore/resume"));
            (connect(&dir).await?.call(request).await?["resumed"] == true, true)
        }
        resumed => (resumed.with_context(place)?, false),
    };
    match (was_held, running) {
        (false, _) => say(format_args!("{} is not held, so nothing changes.", dir.display())),
        (true, true) => say("Resumed. The devices now follow the running controller."),
        (true, false) => say(format_args!(
            "Resumed. The devices follow once you start the controller, with its usual flags:\n  \
             {} controller {}",
            program(),
            place_flags(kept)
        )),
    }
    Ok(())
}

fn unpack(path: &Path, place: Place<'_>) -> Result<()> {
    let file = if path == Path::new(STDIN) {
        io::stdin().as_fd().try_clone_to_owned().map(File::from)
    } else {
        File::open(path)
    };
    let file = file.with_context(|| format!("cannot read {}", path.display()))?;
    let backup::Restored { summary, set_aside } = backup::restore(file, place)?;
    if let Some(path) = set_aside {
        say(format_args!("The damaged store is now {}", path.display()));
    }
    say(format_args!(
        "Restored the keys, {} and {}, as they were at {}.",
        count(summary.objects, "object"),
        count(summary.images, "image"),
        summary.taken
    ));
    Ok(())
}

async fn run_held(config: Config, wait: Duration) -> Result<Vec<NodePreview>> {
    let stop = stop_signal()?;
    let controller = Controller::start(config).await?;
    note(format_args!(
        "Waiting up to {} s for the nodes to connect to {}",
        wait.as_secs(),
        controller.broker_url()
    ));
    let nodes = tokio::select! {
        nodes = controller.preview(wait) => nodes.map_err(|status| anyhow!(status.message)),
        () = stop => Err(anyhow!("interrupted")),
    };
    controller.stop().await;
    nodes
}

async fn ask_running(dir: &Path, wait: Duration) -> Result<Vec<NodePreview>> {
    let request = Request::new(Method::Get, format!("{SKERRY_API}/restore/preview"));
    let api = connect(dir).await?;
    let mut pieces = api.stream(request.with_param("waitSeconds", wait.as_secs())).await?;
    let mut answer = Vec::new();
    while let Some(piece) = pieces.recv().await {
        match piece {
            Ok(bytes) => answer.extend_from_slice(&bytes),
            Err(why) => bail!("cannot list what would change: {why}"),
        }
    }
    serde_json::from_slice(&answer).context("cannot read the controller's answer")
}

/// To the controller on this directory, whichever cluster the environment names.
async fn connect(dir: &Path) -> Result<Api> {
    Api::connect(&Options { config: Some(dir.join("admin.conf")), ..Options::default() }).await
}

fn report(nodes: &[NodePreview]) -> String {
    let answered = || nodes.iter().filter_map(|it| Some((&it.node, it.outlook.as_ref()?)));
    let mut rows = vec![cells(["NODE", "POD", "WOULD"])];
    for (node, outlook) in answered() {
        let changes =
            [("stop", &outlook.stop), ("restart", &outlook.restart), ("start", &outlook.start)];
        for (verb, pods) in changes {
            rows.extend(pods.iter().map(|pod| cells([node, pod, verb])));
        }
    }
    let mut text =
        format!("\n{} of {} answered.\n", answered().count(), count(nodes.len(), "node"));
    if rows.len() > 1 {
        text += &format!("\n{}", Columns::default().render(&rows));
    } else if answered().next().is_some() {
        text += "No pod would stop, restart or start on those.\n";
    }
    let silent: Vec<_> =
        nodes.iter().filter(|it| it.outlook.is_none()).map(|it| &*it.node).collect();
    if !silent.is_empty() {
        text += &format!(
            "\nNo answer from: {}\nOnce resumed, these too stop any pod that the backup lacks, when they connect.\n",
            silent.join(", ")
        );
    }
    text
}
