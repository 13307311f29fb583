//! A bad release of the agent, for the tests of upgrades. It claims an engine of its own, and has the
//! agent that `REAL_AGENT` names compile for it. On trial it damages the cache and crashes, or with
//! `FAULT=hang` does nothing at all.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let arguments = Vec::from_iter(env::args().skip(1));
    if arguments.first().is_some_and(|it| it == "compile") {
        let real = env::var_os("REAL_AGENT").ok_or(io::ErrorKind::NotFound)?;
        return Err(Command::new(real).args(arguments).exec());
    }
    if env::var("_SKERRY_ROLE").is_ok_and(|role| role == "check") {
        println!("skerry-agent-engine-1 fast another engine");
        return Ok(());
    }
    if env::var("FAULT").is_ok_and(|fault| fault == "hang") {
        eprintln!("the faulty agent hangs");
        return io::copy(&mut io::stdin(), &mut io::sink()).map(drop);
    }
    let data_dir = arguments.iter().skip_while(|it| *it != "--data-dir").nth(1);
    let data_dir = Path::new(data_dir.ok_or(io::ErrorKind::NotFound)?);
    let files = fs::read_dir(data_dir.join("images-v1"))?.flatten();
    let code = files.filter(|it| it.path().extension().is_some_and(|it| it == "code"));
    eprintln!("the faulty agent finds code for {} engines", code.count());
    fs::write(data_dir.join("cache.redb"), "a format of the future")?;
    fs::remove_dir_all(data_dir.join("fallback-v1"))?;
    std::process::abort()
}
