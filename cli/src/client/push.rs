//! `skerry push`.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::json;
use skerry_objects::image::ImageRef;
use skerry_objects::{Kind, Problem, admit};

use crate::api::{Api, Refusal};
use crate::config::Options;
use crate::output::say;
use crate::wasm::Wasm;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A Wasm component or module; - is standard input
    file: PathBuf,
    /// What manifests will call it. The tag defaults to latest
    #[arg(value_name = "NAME:TAG")]
    name: String,
    /// What `cosign sign-blob` wrote, for a cluster that requires signed images [default:
    /// FILE.sigstore.json, FILE.bundle or FILE.sig]
    #[arg(long, value_name = "FILE")]
    signature: Option<PathBuf>,
}

pub(super) async fn run(args: Args, options: &Options) -> Result<()> {
    let mut wasm =
        Wasm::read(&args.file).with_context(|| format!("cannot push {}", args.file.display()))?;
    wasm.signature = args.signature.or(wasm.signature);
    let image = ImageRef::parse(&args.name)?;
    ensure!(image.digest.is_none(), "leave the digest out of the name; it follows from the file");
    let object = json!({
        "apiVersion": Kind::Image.api_version(),
        "kind": Kind::Image.name(),
        "metadata": { "name": image.object_name() },
        "spec": { "digest": wasm.digest.to_string(), "size": wasm.bytes.len() },
    });
    let refused = |problems: Vec<Problem>| {
        let reasons: Vec<_> = problems.into_iter().map(|problem| problem.message).collect();
        anyhow!("cannot name the image {image}: {}", reasons.join("; "))
    };
    // A refused name should cost no upload.
    admit(Kind::Image, object.clone(), None).map_err(refused)?;
    let api = Api::connect(options).await?;
    api.upload(&wasm, true).await?;
    let outcome = api.apply(&[&object], false).await?;
    let problems =
        |refusals: Vec<Refusal>| refusals.into_iter().map(|refusal| refusal.problem).collect();
    for result in outcome.map_err(problems).map_err(refused)? {
        say(format_args!(
            "{}/{} {} ({})",
            result.resource, result.name, result.action, wasm.digest
        ));
    }
    Ok(())
}
