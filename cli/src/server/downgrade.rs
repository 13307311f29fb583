//! `skerry downgrade`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use skerry_controller::backup;

use crate::output::{say, shell_word};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// That of the controller, which must be stopped
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    /// As the controller is given it [default: DIR/secrets.key]
    #[arg(long, value_name = "FILE")]
    secrets_key: Option<PathBuf>,
}

pub(crate) fn run(Args { data_dir, secrets_key }: Args) -> Result<()> {
    let aside = backup::downgrade(&data_dir, secrets_key.as_deref())
        .with_context(|| format!("cannot go back in {}", data_dir.display()))?;
    say(format_args!(
        "The store is as it was before the upgrade. The upgraded one is now {}\n\
         The controller is held: the devices are sent nothing, and run what they ran before.\n\
         With the earlier release, list what they would stop, and then add --resume:\n  \
         skerry restore --data-dir {}",
        aside.display(),
        shell_word(data_dir.display()),
    ));
    Ok(())
}
