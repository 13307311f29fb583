#!/bin/sh
# Builds app.wasm.
set -eu
cd "$(dirname "$0")"
if [ ! -x .venv/bin/componentize-py ]; then
  python3 -m venv .venv
  .venv/bin/pip install --requirement requirements.txt
fi
.venv/bin/componentize-py --wit-path wit componentize app --output app.wasm
