//! A bad release of the agent, for the tests of upgrades. It is the agent that `REAL_AGENT` names
//! until its trial. Then it damages the cache and crashes, or with `FAULT=hang` does nothing at all.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let arguments = Vec::from_iter(env::args().skip(1));
    let real = env::var_os("REAL_AGENT").ok_or(io::ErrorKind::NotFound)?;
    if !env::var("_SKERRY_ROLE").is_ok_and(|role| role.starts_with("try ")) {
        return Err(Command::new(real).args(arguments).exec());
    }
    if env::var("FAULT").is_ok_and(|fault| fault == "hang") {
        eprintln!("the faulty agent hangs");
        return io::copy(&mut io::stdin(), &mut io::sink()).map(drop);
    }
    let data_dir = arguments.iter().skip_while(|it| *it != "--data-dir").nth(1);
    let cache = Path::new(data_dir.ok_or(io::ErrorKind::NotFound)?).join("cache.redb");
    fs::metadata(&cache)?;
    fs::write(cache, "a format of the future")?;
    std::process::abort()
}
