#!/bin/sh
# Builds app.wasm.
set -eu
cd "$(dirname "$0")"
[ -x node_modules/.bin/componentize-js ] || npm ci
node_modules/.bin/componentize-js app.js --wit wit --out app.wasm
