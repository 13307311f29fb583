//! The shell blocks of a page, to be run as a reader would.

use std::collections::VecDeque;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::{env, fs};

use skerry_tests::{Client, Process, binary, checkout, run};

/// It runs in a directory that looks like a checkout, and fails if a block is left over.
pub(super) struct Page {
    pub client: Client,
    text: String,
    blocks: VecDeque<String>,
}

fn blocks<'a>(text: &'a str, language: &str) -> Vec<&'a str> {
    text.split("```")
        .skip(1)
        .step_by(2)
        .filter_map(|it| it.strip_prefix(language)?.strip_prefix('\n'))
        .collect()
}

impl Page {
    /// The part of the file from one line up to another, or to its end.
    pub(super) fn read(file: &str, from: &str, until: Option<&str>) -> Self {
        let text = fs::read_to_string(checkout().join(file)).unwrap();
        let text = &text[text.find(from).unwrap()..];
        let text = &text[..until.map_or(text.len(), |until| text.find(until).unwrap())];
        let client = Client { scratch: Arc::default(), config: None };
        fs::create_dir(client.scratch.path("target")).unwrap();
        symlink(binary("skerry").parent().unwrap(), client.scratch.path("target/release")).unwrap();
        for folder in ["manifests", "workloads"] {
            symlink(checkout().join(folder), client.scratch.path(folder)).unwrap();
        }
        Self {
            client,
            blocks: blocks(text, "sh").into_iter().map(Into::into).collect(),
            text: text.into(),
        }
    }

    /// The first block in that language.
    pub(super) fn listing(&self, language: &str) -> &str {
        blocks(&self.text, language)[0]
    }

    /// Bash in the scratch directory, with Skerry and the outside programs on its path.
    pub(super) fn shell(&self, script: &str) -> Command {
        let programs = binary("skerry").parent().unwrap().to_owned();
        let own = [programs.with_file_name("tools").join("bin"), programs];
        let path =
            env::join_paths(own.into_iter().chain(env::split_paths(&env::var_os("PATH").unwrap())));
        let mut bash = self.client.scratch.isolate(Command::new("bash"));
        bash.env("PATH", path.unwrap()).env("CARGO_NET_OFFLINE", "true");
        for (variable, usual) in [("CARGO_HOME", ".cargo"), ("RUSTUP_HOME", ".rustup")] {
            bash.env(
                variable,
                env::var_os(variable).map_or(env::home_dir().unwrap().join(usual), PathBuf::from),
            );
        }
        bash.args(["-O", "expand_aliases", "-euo", "pipefail", "-c", script]);
        bash
    }

    /// The next block, with what a reader would change in it.
    #[track_caller]
    fn next(&mut self, edits: &[(&str, &str)]) -> String {
        edits.iter().fold(self.blocks.pop_front().expect("another block"), |block, (old, new)| {
            assert!(block.contains(old), "{old:?} is not in {block}");
            block.replace(old, new)
        })
    }

    /// Runs the next block to its end, and returns what it printed.
    #[track_caller]
    pub(super) fn run(&mut self, edits: &[(&str, &str)]) -> String {
        let script = self.next(edits);
        run(&mut self.shell(&script), "").success()
    }

    /// Starts the next block, whose last line goes on running.
    #[track_caller]
    pub(super) fn start(&mut self, edits: &[(&str, &str)]) -> Process {
        let script = self.next(edits).replace("\\\n", "");
        let (before, last) = script.trim_end().rsplit_once('\n').unwrap_or(("", &script));
        let name = format!("block-{}", self.blocks.len());
        self.client.scratch.spawn(&name, self.shell(&format!("{before}\nexec {last}")))
    }

    /// `skerry dev`, which the page takes for granted.
    pub(super) fn dev(&self, arguments: &str) -> Process {
        let mut dev =
            self.client.scratch.spawn("dev", self.client.command(&format!("dev {arguments}")));
        dev.wait_for_log("Ctrl-C");
        dev
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        assert!(std::thread::panicking() || self.blocks.is_empty(), "not run: {:?}", self.blocks);
    }
}
