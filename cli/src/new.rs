//! `skerry new`.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use skerry_objects::names;

use crate::output::say;

/// Stands for the project's name in the templates.
const PLACEHOLDER: &str = "greeter";

macro_rules! from {
    ($path:literal) => {
        include_str!(concat!("../../", $path))
    };
}

const EDGE: &str = from!("workloads/edge/wit/edge.wit");

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Of the new directory, and of the Deployment and the Service
    name: String,
    /// The program's language
    #[arg(long, value_enum, default_value = "rust")]
    lang: Language,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Language {
    Rust,
    Python,
    #[value(alias = "javascript")]
    Js,
}

impl Language {
    /// The compilers are pinned as for the examples, and so as they are tested.
    fn files(self) -> Vec<(&'static str, &'static str)> {
        let pins = from!("workloads/python/requirements.txt").split_inclusive('\n');
        match self {
            Self::Rust => vec![
                ("Cargo.toml", from!("cli/templates/rust/Cargo.toml.in")),
                ("src/main.rs", from!("cli/templates/rust/main.rs")),
                ("build.sh", from!("cli/templates/rust/build.sh")),
            ],
            Self::Python => vec![
                ("app.py", from!("cli/templates/python/app.py")),
                ("build.sh", from!("cli/templates/python/build.sh")),
                (
                    "requirements.txt",
                    pins.rev().find(|it| it.starts_with("componentize-py")).unwrap_or_default(),
                ),
                ("wit/app.wit", from!("workloads/python/wit/app.wit")),
                ("wit/deps/edge.wit", EDGE),
            ],
            Self::Js => vec![
                ("app.js", from!("cli/templates/js/app.js")),
                ("build.sh", from!("cli/templates/js/build.sh")),
                ("package.json", from!("workloads/js/package.json")),
                ("package-lock.json", from!("workloads/js/package-lock.json")),
                ("wit/app.wit", from!("workloads/js/wit/app.wit")),
                ("wit/deps/edge.wit", EDGE),
            ],
        }
    }
}

fn write(name: &str, language: Language) -> io::Result<()> {
    let common = [
        ("README.md", from!("cli/templates/README.md")),
        ("app.yaml", from!("cli/templates/app.yaml")),
        (".gitignore", from!("cli/templates/gitignore")),
    ];
    for (file, text) in language.files().into_iter().chain(common) {
        let path = Path::new(name).join(file);
        fs::create_dir_all(path.parent().unwrap_or(&path))?;
        // WIT takes fewer names than Kubernetes does.
        let text =
            if file.ends_with(".wit") { text.to_owned() } else { text.replace(PLACEHOLDER, name) };
        let mode = if file.ends_with(".sh") { 0o777 } else { 0o666 };
        File::options()
            .write(true)
            .create_new(true)
            .mode(mode)
            .open(path)?
            .write_all(text.as_bytes())?;
    }
    Ok(())
}

pub(crate) fn run(Args { name, lang }: &Args) -> Result<()> {
    names::service_name(name).map_err(|why| anyhow!("{name:?} cannot name a Service: it {why}"))?;
    match fs::create_dir(name) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            bail!("{name} exists already; choose another name")
        }
        made => made.with_context(|| format!("cannot make the directory {name}"))?,
    }
    write(name, *lang)
        .inspect_err(|_| drop(fs::remove_dir_all(name)))
        .with_context(|| format!("cannot write the project {name}"))?;
    say(format_args!(
        "Made {name}/. With a cluster running, such as `skerry dev`:\n  cd {name}\n  ./build.sh\n  \
         skerry apply -f app.yaml --wait\n  skerry port-forward service/{name} 8080:80"
    ));
    Ok(())
}
