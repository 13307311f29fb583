#!/bin/sh
# Builds app.wasm.
set -eu
cd "$(dirname "$0")"
[ -d "$(rustc --print target-libdir --target wasm32-wasip2)" ] || rustup target add wasm32-wasip2
cargo build --release --target wasm32-wasip2 --target-dir target
cp target/wasm32-wasip2/release/app.wasm app.wasm
