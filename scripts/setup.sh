#!/usr/bin/env bash
# Installs uqrun into .venv, once for each state of pyproject.toml. The argument names extras, as in test,lint.
set -euo pipefail
cd "$(dirname "$0")/.."
stamp=".venv/installed-${1:-base}"
cmp -s pyproject.toml "$stamp" && exit
echo "Installing into .venv; the first time, this downloads PyTorch and takes a few minutes." >&2
[[ -x .venv/bin/python ]] || "${PYTHON:-python3}" -m venv .venv
.venv/bin/python -m pip install --quiet --editable ".${1:+[$1]}"
if [[ ${1:-} == *benchmark* ]]; then
    # The peer is pure Python and runs on 3.15, but its metadata stops at 3.13. The extra holds what it needs.
    .venv/bin/python -m pip install --quiet --no-deps --ignore-requires-python torch-uncertainty==0.13.0
fi
cp pyproject.toml "$stamp"
