//! What a program tells of itself: the examples in `--help`, and completions for shells.

use clap::{Command, Parser};
use clap_complete::Shell;

use super::Settings;

/// A command with subcommands shows the first few of theirs.
const EXAMPLES_SHOWN: usize = 4;

#[derive(clap::Args)]
pub struct Completion {
    shell: Shell,
}

impl Completion {
    pub fn script(&self, mut command: Command) -> String {
        let (name, mut script) = (command.get_name().to_owned(), Vec::new());
        clap_complete::generate(self.shell, &mut command, name, &mut script);
        String::from_utf8_lossy(&script).into_owned()
    }
}

/// Each as its comment and its command.
fn pairs(text: &str) -> Vec<(&str, &str)> {
    let lines = || text.lines().filter(|line| !line.is_empty());
    lines().step_by(2).zip(lines().skip(1).step_by(2)).collect()
}

pub(super) fn with_examples(command: Command, text: &str) -> Command {
    fn attach(command: Command, examples: &[(&str, &str)], depth: usize) -> Command {
        let is_own =
            |(_, line): &&(&str, &str)| line.split(' ').nth(depth) == Some(command.get_name());
        let own = Vec::from_iter(examples.iter().filter(is_own).copied());
        let shown = own
            .iter()
            .take(EXAMPLES_SHOWN)
            .map(|(comment, line)| format!("\n  {comment}\n  {line}"));
        let text = format!("Examples:{}", String::from_iter(shown));
        let command = if own.is_empty() { command } else { command.after_help(text) };
        command.mut_subcommands(|subcommand| attach(subcommand, &own, depth + 1))
    }
    attach(command, &pairs(text), 0)
}

impl Settings {
    /// For a program's tests: its commands without an example, and its examples that it would refuse.
    #[doc(hidden)]
    pub fn faults_of_examples<T: Parser>(&self) -> Vec<String> {
        let (root, mut faults) = (self.command::<T>(), Vec::new());
        let mut commands = vec![&root];
        while let Some(command) = commands.pop() {
            faults
                .extend(command.get_after_help().is_none().then(|| format!("{command} has none")));
            commands.extend(command.get_subcommands().filter(|it| !it.is_hide_set()));
        }
        for (comment, line) in pairs(self.examples) {
            faults.extend((!comment.starts_with("# ")).then(|| format!("{comment} is no comment")));
            let words =
                line.split(' ').take_while(|word| *word != ">").map(|it| it.trim_matches('\''));
            faults.extend(
                root.clone().try_get_matches_from(words).err().map(|it| format!("{line}: {it}")),
            );
        }
        faults
    }
}
