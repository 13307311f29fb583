//! Compiles Wasm in a child process, so that a hungry or broken image cannot harm the agent.
//!
//! The child is the running program itself. Mount [`ChildArgs`] as its subcommand `compile`, and
//! hand them to [`child_main`].

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{ExitCode, Output, Stdio};

use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use skerry_sandbox::{Layout, Target};
use tokio::sync::Semaphore;

use crate::{confine, machine};

/// The largest image needs about half of this.
const MAX_DEFAULT_MEMORY: u64 = 4 << 30;
/// Allows for the largest image on the slowest board.
const MAX_CPU_SECONDS: u64 = 2 * 3600;
const NICENESS: i32 = 10;
// The child's exit codes. With either, it prints why.
const EXIT_BAD_IMAGE: u8 = 3;
const EXIT_DISK: u8 = 4;

/// One child at a time, also where several agents and a controller share a process.
static TURN: Semaphore = Semaphore::const_new(1);

#[derive(Debug, Clone, clap::Args)]
pub struct ChildArgs {
    wasm: PathBuf,
    out: PathBuf,
    /// In bytes
    #[arg(long)]
    memory: u64,
    /// A target triple [default: this very machine]
    #[arg(long)]
    target: Option<String>,
    /// For the compact layout of the address space
    #[arg(long)]
    compact: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum CompileError {
    /// The image will never compile.
    #[error("{0}")]
    BadImage(String),
    #[error(
        "compiling the image takes more than the {} MiB of memory that it may use; raise the \
         agent's --compile-memory, or give it --compile controller",
        .0 >> 20
    )]
    TooHungry(u64),
    #[error("cannot store the compiled code: {0}")]
    Disk(String),
    #[error("the node runs the engine {wanted}, and this release has {ours}")]
    Engine { wanted: String, ours: String },
    #[error("the compiler failed: {0}")]
    Failed(String),
}

/// Compiles for another machine, whose engine must have exactly the fingerprint `engine`.
/// After an error, `out` may hold part of the code.
pub async fn compile_for(
    wasm: &Path,
    out: &Path,
    target: &str,
    engine: &str,
) -> Result<(), CompileError> {
    let ours = |layout| Target::new(target).with_layout(layout).fingerprint();
    let layout = [Layout::Fast, Layout::Compact].into_iter().find(|it| ours(*it) == engine);
    let layout = layout
        .ok_or_else(|| CompileError::Engine { wanted: engine.into(), ours: ours(Layout::Fast) })?;
    compile(wasm, out, Some(target), layout, default_memory()).await
}

pub(crate) fn default_memory() -> u64 {
    (machine::total_memory() / 3 * 2).min(MAX_DEFAULT_MEMORY)
}

pub(crate) async fn compile(
    wasm: &Path,
    out: &Path,
    target: Option<&str>,
    layout: Layout,
    memory: u64,
) -> Result<(), CompileError> {
    compile_with(&crate::upgrade::own_program(), [wasm, out], target, layout, memory).await
}

/// `program` may be of another release, so these arguments never change.
pub(crate) async fn compile_with(
    program: &Path,
    [wasm, out]: [&Path; 2],
    target: Option<&str>,
    layout: Layout,
    memory: u64,
) -> Result<(), CompileError> {
    let _turn = TURN.acquire().await;
    let failed = |error: io::Error| CompileError::Failed(error.to_string());
    let mut child = tokio::process::Command::new(program)
        .args(["compile", &format!("--memory={memory}")])
        .args(target.map(|target| format!("--target={target}")))
        .args((layout == Layout::Compact).then_some("--compact"))
        .arg("--")
        .args([wasm, out])
        .env_remove("RUST_BACKTRACE")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        // Ctrl-C is for the parent, which would otherwise see a failure as it stops.
        .process_group(0)
        .kill_on_drop(true)
        .spawn()
        .map_err(failed)?;
    let _lifeline = child.stdin.take();
    judge(&child.wait_with_output().await.map_err(failed)?, memory)
}

fn judge(Output { status, stdout, stderr }: &Output, memory: u64) -> Result<(), CompileError> {
    let [said, complained] = [stdout, stderr].map(|text| String::from_utf8_lossy(text));
    let starved = ["memory allocation", "Cannot allocate memory", "out of memory"];
    let is_starved = starved.iter().any(|sign| said.contains(sign) || complained.contains(sign))
        // The first is the kernel's answer to a full machine, the second to a stack that cannot grow.
        || [Signal::KILL, Signal::SEGV].iter().any(|signal| status.signal() == Some(signal.as_raw()));
    match status.code().and_then(|code| u8::try_from(code).ok()) {
        Some(0) => Ok(()),
        _ if is_starved => Err(CompileError::TooHungry(memory)),
        Some(EXIT_BAD_IMAGE) => Err(CompileError::BadImage(said.into_owned())),
        Some(EXIT_DISK) => Err(CompileError::Disk(said.into_owned())),
        _ => Err(CompileError::Failed(format!("{status}; {}", complained.trim()))),
    }
}

/// The whole of the child process. It ends when its standard input closes.
pub fn child_main(args: ChildArgs) -> ExitCode {
    if let Err(error) = limit(args.memory) {
        eprintln!("cannot limit the compiler: {error}");
        return ExitCode::FAILURE;
    }
    let files = File::open(&args.wasm).and_then(|wasm| Ok((wasm, File::create(&args.out)?)));
    confine::compiler();
    // However the parent dies, its end of the pipe closes.
    let lifeline = std::thread::Builder::new().stack_size(128 << 10).spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        std::process::exit(1);
    });
    if let Err(error) = lifeline {
        eprintln!("cannot watch the compiler's parent: {error}");
        return ExitCode::FAILURE;
    }
    let layout = if args.compact { Layout::Compact } else { Layout::Fast };
    let target = args.target.map_or_else(Target::host, Target::new).with_layout(layout);
    let disk = |error: io::Error| (EXIT_DISK, error.to_string());
    let outcome = files.map_err(disk).and_then(|(mut input, mut out)| {
        let mut wasm = Vec::new();
        input.read_to_end(&mut wasm).map_err(disk)?;
        let code = skerry_sandbox::compile(&wasm, &target);
        out.write_all(&code.map_err(|e| (EXIT_BAD_IMAGE, e.to_string()))?).map_err(disk)
    });
    let Err((code, why)) = outcome else { return ExitCode::SUCCESS };
    let mut stdout = io::stdout();
    let _ = stdout.write_all(why.as_bytes()).and_then(|()| stdout.flush());
    code.into()
}

fn limit(memory: u64) -> io::Result<()> {
    // Unlike address space, the data limit counts only what can be written to.
    let limits = [(Resource::Data, memory), (Resource::Cpu, MAX_CPU_SECONDS), (Resource::Core, 0)];
    for (resource, limit) in limits {
        let Rlimit { current, maximum } = getrlimit(resource);
        setrlimit(
            resource,
            Rlimit { current: Some(current.unwrap_or(limit).min(limit)), maximum },
        )?;
    }
    // Both are courtesies to the pods, which some systems do not allow.
    let _ = rustix::process::nice(NICENESS);
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn code_is_made_only_for_the_exact_engine() {
        let (nowhere, host) = (Path::new(""), Target::host());
        let error = compile_for(nowhere, nowhere, host.triple(), "wasmtime1").await.unwrap_err();
        assert!(matches!(error, CompileError::Engine { ours, .. } if ours == host.fingerprint()));
    }
}
