use skerry_sandbox::{CompileError, Exit, Kind, LinkError, LoadError, Target, compile};

use crate::rig::*;

const EMPTY_MODULE: &[u8] = b"\0asm\x01\0\0\0";
const EMPTY_COMPONENT: &[u8] = b"\0asm\x0d\0\x01\0";

/// `(module (import "env" "gpio" (func)))`
const MODULE_WITH_IMPORT: &[u8] =
    b"\0asm\x01\0\0\0\x01\x04\x01\x60\0\0\x02\x0c\x01\x03env\x04gpio\0\0";

/// `(component (import "acme:pi/gpio" (instance (export "set" (func)))))`
const COMPONENT_WITH_IMPORT: &[u8] = b"\0asm\x0d\0\x01\0\
    \x07\x10\x01\x42\x02\x01\x40\0\x01\0\x04\0\x03set\x01\0\
    \x0a\x11\x01\0\x0cacme:pi/gpio\x05\0";

/// `(module (func (export "_start")))`
const SMALLEST_PROGRAM: &[u8] = b"\0asm\x01\0\0\0\x01\x04\x01\x60\0\0\x03\x02\x01\0\
    \x07\x0a\x01\x06_start\0\0\x0a\x04\x01\x02\0\x0b";

#[test]
fn programs_know_their_kind() {
    let kinds = [HELLO.kind(), HANDLER.kind(), TOOLBOX_P1.kind()];
    assert_eq!(kinds, [Kind::Command, Kind::HttpHandler, Kind::Module]);
}

#[test]
fn what_cannot_run_is_refused_with_its_reason() {
    let tar = [&[0; 257][..], b"ustar\0"].concat();
    let missing = |name: &str| CompileError::Link(LinkError::MissingImport(name.into()));
    for (file, expected) in [
        (&b""[..], CompileError::NotWasm),
        (b"#!/bin/sh\n", CompileError::NotWasm),
        (b"\x7fELF\x02\x01", CompileError::LinuxImage("a Linux executable (ELF)")),
        (b"\x1f\x8b\x08", CompileError::LinuxImage("a gzip archive")),
        (&tar, CompileError::LinuxImage("a tar archive")),
        (EMPTY_MODULE, LinkError::NoEntryPoint.into()),
        (EMPTY_COMPONENT, LinkError::NoEntryPoint.into()),
        (MODULE_WITH_IMPORT, missing("env::gpio")),
        (COMPONENT_WITH_IMPORT, missing("acme:pi/gpio#set")),
    ] {
        assert_eq!(compile(file, &Target::host()).unwrap_err(), expected);
    }
    let cut_short = compile(&wasm("hello")[..5000], &Target::host());
    assert!(matches!(cut_short, Err(CompileError::Invalid(_))));
}

#[tokio::test]
async fn code_compiled_for_a_named_target_runs_on_it() {
    let target = Target::new(Target::host().triple());
    assert_eq!(target.fingerprint(), SANDBOX.fingerprint());
    let program = load(&compile(SMALLEST_PROGRAM, &target).unwrap()).unwrap();
    assert_eq!(Pod::alone().start(&program, "", |_| {}).exit().await, Exit::Code(0));

    let other = Target::new("z80-unknown-none");
    assert_ne!(other.fingerprint(), SANDBOX.fingerprint());
    assert!(matches!(compile(SMALLEST_PROGRAM, &other), Err(CompileError::Target { .. })));
}

#[test]
fn damaged_code_does_not_load() {
    let code = compile(SMALLEST_PROGRAM, &Target::host()).unwrap();
    for file in [&code[..code.len() / 2], b"", SMALLEST_PROGRAM] {
        assert!(matches!(load(file), Err(LoadError::Unusable(_))));
    }
}
