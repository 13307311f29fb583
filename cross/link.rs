//! The build script of both programs. It has the linker pack their relocations, which a program reads whole
//! as it starts, and which take over a megabyte otherwise. That needs glibc 2.36 where the program runs, so it
//! is done only for the machine that builds, and not for the packages.

use std::env;
use std::process::Command;

fn glibc_minor() -> Option<u32> {
    let said = Command::new("getconf").arg("GNU_LIBC_VERSION").output().ok()?.stdout;
    String::from_utf8(said).ok()?.trim().strip_prefix("glibc 2.")?.split('.').next()?.parse().ok()
}

fn main() {
    println!("cargo::rerun-if-changed=../cross/link.rs");
    let is_native =
        env::var_os("HOST") == env::var_os("TARGET") && env::var_os("RUSTC_LINKER").is_none();
    if is_native && glibc_minor() >= Some(36) {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
}
