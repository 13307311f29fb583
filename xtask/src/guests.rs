//! The examples that are not committed as Wasm: the sensors, and those in other languages than Rust.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::shell::{cargo, checkout, read, run, target, unless_fresh};
use crate::tools;

pub(crate) struct Guest {
    /// Its directory in `workloads`, and its name in `target/guests`.
    pub language: &'static str,
    pub compiler: &'static str,
    environment: &'static [(&'static str, &'static str)],
    /// The output file follows these.
    arguments: &'static str,
}

/// docs/workloads.md gives the same commands.
pub(crate) const GUESTS: [Guest; 3] = [
    Guest {
        language: "go",
        compiler: "go",
        environment: &[("GOOS", "wasip1"), ("GOARCH", "wasm")],
        arguments: "build -buildvcs=false -o",
    },
    Guest {
        language: "python",
        compiler: "componentize-py",
        environment: &[],
        arguments: "--quiet --wit-path wit componentize app --output",
    },
    Guest {
        language: "js",
        compiler: "componentize-js",
        environment: &[],
        arguments: "app.js --wit wit --out",
    },
];

pub(crate) fn build_all() -> Result<()> {
    build_sensors()?;
    GUESTS.iter().try_for_each(|guest| guest.build(&tools::install(guest.compiler)?))
}

/// Each program of `workloads/sensors`.
pub(crate) fn build_sensors() -> Result<()> {
    const TARGET: &str = "wasm32-wasip2";
    let (guests, workloads) = (target()?.join("guests"), checkout().join("workloads"));
    run(Command::new(checkout().join("cross/add-rust-target")).arg(TARGET))?;
    let mut build = cargo();
    build.current_dir(workloads).args(["build", "--release", "--locked", "-p", "sensors"]);
    run(build.args(["--target", TARGET, "--target-dir"]).arg(guests.join("rust")))?;
    for file in ["button.wasm", "console.wasm", "modbus.wasm", "temperature.wasm"] {
        fs::copy(guests.join("rust").join(TARGET).join("release").join(file), guests.join(file))?;
    }
    Ok(())
}

impl Guest {
    pub(crate) fn output(&self) -> Result<PathBuf> {
        Ok(target()?.join("guests").join(self.language).with_extension("wasm"))
    }

    pub(crate) fn build(&self, compiler: &Path) -> Result<()> {
        let (source, output) = (checkout().join("workloads").join(self.language), self.output()?);
        fs::create_dir_all(target()?.join("guests"))?;
        let built = unless_fresh(&output, &self.inputs(&source)?, || {
            eprintln!("xtask: building workloads/{}", self.language);
            let mut command = Command::new(compiler);
            command.current_dir(&source).envs(self.environment.iter().copied());
            run(command.args(self.arguments.split(' ')).arg(&output))
        });
        built.with_context(|| format!("cannot build workloads/{}", self.language))
    }

    /// The recipe and the files beside the source, which pin the compiler too.
    fn inputs(&self, source: &Path) -> Result<Vec<u8>> {
        let mut files =
            fs::read_dir(source)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
        files.sort();
        files.extend(["wit/app.wit", "wit/deps/edge.wit"].map(|file| source.join(file)));
        let mut inputs = format!("{:?} {}", self.environment, self.arguments).into_bytes();
        for file in files.iter().filter(|file| file.is_file()) {
            inputs.extend(read(file)?);
        }
        Ok(inputs)
    }
}
