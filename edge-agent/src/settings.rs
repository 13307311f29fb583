//! A program's settings: from its flags, or else the environment, or else one TOML file.
//!
//! The flags are the only list of settings. What the other two give is turned into flags, so it
//! meets the same checks, and a new flag is a variable and a key at once.

mod file;
mod help;

use std::error::Error;
use std::ffi::OsString;
use std::path::PathBuf;

use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, Command, Parser, value_parser};

pub(crate) use file::read_text;
pub use help::Completion;

/// The flag that names the file.
const FILE_FLAG: &str = "settings";

pub struct Settings {
    /// The subcommands that read them. The flags of the first are the settings.
    pub commands: &'static [&'static str],
    /// How the name of each variable starts.
    pub prefix: &'static str,
    /// Read if it is there, unless another is named.
    pub default_file: &'static str,
    /// For `--help`: pairs of lines, a comment and a command. Its words say whose example it is.
    pub examples: &'static str,
}

/// The values of one setting, and where they were found.
struct Given {
    key: String,
    values: Vec<OsString>,
    origin: String,
}

type Environment<'a> = &'a dyn Fn(&str) -> Option<OsString>;

impl Settings {
    /// What [`Parser::try_parse`] does, with the environment and the file.
    pub fn parse<T: Parser>(&self) -> Result<T, clap::Error> {
        self.parse_from(std::env::args_os().collect(), &|name| std::env::var_os(name), false)
    }

    /// Passes over the keys in the file that this release does not know.
    pub fn parse_known<T: Parser>(&self) -> Result<T, clap::Error> {
        self.parse_from(std::env::args_os().collect(), &|name| std::env::var_os(name), true)
    }

    /// The file that is named in place of the default one, if any.
    pub fn named_file(&self) -> Option<PathBuf> {
        let (words, flag) = (Vec::from_iter(std::env::args_os()), format!("--{FILE_FLAG}"));
        let apart = words.windows(2).find(|pair| pair[0] == *flag).map(|pair| pair[1].clone());
        let joined = || {
            words.iter().find_map(|word| {
                Some(word.to_str()?.strip_prefix(&flag)?.strip_prefix('=')?.into())
            })
        };
        apart.or_else(joined).or_else(|| std::env::var_os(self.variable(FILE_FLAG))).map(Into::into)
    }

    /// With the flag that names the file, and with the examples.
    pub fn command<T: Parser>(&self) -> Command {
        let command = self.commands.iter().fold(T::command(), |command, name| {
            command.mut_subcommand(name, |subcommand| subcommand.arg(self.file_flag()))
        });
        help::with_examples(command, self.examples)
    }

    fn parse_from<T: Parser>(
        &self,
        mut words: Vec<OsString>,
        environment: Environment,
        skips_unknown: bool,
    ) -> Result<T, clap::Error> {
        let command = self.command::<T>();
        let added = self
            .missing_flags(&command, &words, environment, skips_unknown)
            .map_err(|why| clap::Error::raw(ErrorKind::InvalidValue, why + "\n"))?;
        let end = words.iter().position(|word| word == "--").unwrap_or(words.len());
        words.splice(end..end, added.iter().flat_map(|(_, flags)| flags.clone()));
        let matches = command.try_get_matches_from(words).map_err(|error| {
            if error.kind() != ErrorKind::ArgumentConflict || added.is_empty() {
                return error;
            }
            // The person may have typed neither of the two.
            let text = error.to_string();
            let what = text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
            let origins: String = added.iter().map(|(origin, _)| format!("  {origin}\n")).collect();
            clap::Error::raw(
                error.kind(),
                format!("{what}\nBesides the flags, these are set:\n{origins}"),
            )
        })?;
        T::from_arg_matches(&matches)
    }

    fn file_flag(&self) -> Arg {
        let Self { prefix, default_file, .. } = self;
        Arg::new(FILE_FLAG)
            .long(FILE_FLAG)
            .value_name("FILE")
            .value_parser(value_parser!(PathBuf))
            .help(format!(
                "A TOML file of settings, as in data-dir = \"DIR\". Variables such as \
                 {prefix}DATA_DIR go before it, and flags before both [default: {default_file}]"
            ))
    }

    fn variable(&self, key: &str) -> String {
        format!("{}{}", self.prefix, key.to_uppercase().replace('-', "_"))
    }

    /// The flags that stand for settings which the command line leaves open, with their origins.
    fn missing_flags(
        &self,
        command: &Command,
        words: &[OsString],
        environment: Environment,
        skips_unknown: bool,
    ) -> Result<Vec<(String, Vec<OsString>)>, String> {
        // A required flag may be yet to come. Any other fault shows again in the real parse.
        let typed = command.clone().ignore_errors(true).try_get_matches_from(words).ok();
        let typed = typed.as_ref().and_then(|typed| typed.subcommand());
        let Some((name, typed)) = typed.filter(|(name, _)| self.commands.contains(name)) else {
            return Ok(Vec::new());
        };
        if words.iter().any(|word| word == "--help" || word == "-h") {
            return Ok(Vec::new());
        }
        let flags_of = |name: &str| {
            let flags = command.find_subcommand(name).into_iter().flat_map(Command::get_arguments);
            let named = flags.filter_map(|flag| Some((flag.get_long()?, flag)));
            named.filter(|(key, _)| *key != FILE_FLAG).collect::<Vec<_>>()
        };
        let keys = flags_of(self.commands.first().unwrap_or(&name));
        let keys: Vec<&str> = keys.into_iter().map(|(key, _)| key).collect();
        let set = |key: &str| environment(&self.variable(key)).filter(|value| !value.is_empty());

        let named = typed.get_one::<PathBuf>(FILE_FLAG).cloned().or(set(FILE_FLAG).map(Into::into));
        let default = || Some(PathBuf::from(self.default_file)).filter(|file| file.exists());
        let in_file = named
            .or_else(default)
            .map(|path| file::read(&path, &keys, skips_unknown))
            .transpose()?;
        let mut in_file = in_file.unwrap_or_default();

        let mut added = Vec::new();
        for (key, flag) in flags_of(name).into_iter().filter(|(key, _)| keys.contains(key)) {
            if typed.value_source(flag.get_id().as_str()) == Some(ValueSource::CommandLine) {
                continue;
            }
            let given = set(key)
                .map(|value| Given {
                    key: key.into(),
                    values: split(flag, value),
                    origin: self.variable(key),
                })
                .or_else(|| in_file.extract_if(.., |given| given.key == key).next());
            if let Some(given) = given {
                let flags = given.flags(flag).map_err(|why| format!("{}: {why}", given.origin))?;
                added.push((given.origin, flags));
            }
        }
        Ok(added)
    }
}

fn is_list(flag: &Arg) -> bool {
    matches!(flag.get_action(), ArgAction::Append)
}

fn split(flag: &Arg, value: OsString) -> Vec<OsString> {
    match value.to_str().filter(|_| is_list(flag)) {
        Some(list) => list.split(',').map(|item| item.trim().into()).collect(),
        None => vec![value],
    }
}

impl Given {
    fn flags(&self, flag: &Arg) -> Result<Vec<OsString>, String> {
        if self.values.len() != 1 && !is_list(flag) {
            return Err("it takes one value, not a list".into());
        }
        let takes_value = flag.get_action().takes_values();
        let stands_alone = !takes_value || flag.get_num_args().is_some_and(|n| n.min_values() == 0);
        let mut flags = Vec::new();
        for value in &self.values {
            let mut word = OsString::from(format!("--{}", self.key));
            match value.to_str() {
                Some("false") if stands_alone => continue,
                Some("true") if stands_alone => {}
                _ if !takes_value => return Err("write true or false".into()),
                _ => {
                    check(flag, value)?;
                    word.extend(["=".as_ref(), value.as_os_str()]);
                }
            }
            flags.push(word);
        }
        Ok(flags)
    }
}

/// Tries a value by itself, so that a fault can be laid at its origin.
fn check(flag: &Arg, value: &OsString) -> Result<(), String> {
    let alone =
        Command::new("").arg(Arg::new("value").value_parser(flag.get_value_parser().clone()));
    let Err(error) = alone.try_get_matches_from(["".into(), "--".into(), value.clone()]) else {
        return Ok(());
    };
    let choices = flag.get_possible_values();
    let choices: Vec<&str> = choices.iter().map(|choice| choice.get_name()).collect();
    let why = match error.source() {
        Some(cause) => cause.to_string(),
        None if choices.is_empty() => error.kind().to_string(),
        None => format!("write one of {}", choices.join(", ")),
    };
    Err(format!("{value:?} is not valid: {why}"))
}

#[cfg(test)]
mod tests;
