#!/usr/bin/env bash
# Sets everything up, then runs pytest with any arguments. `-m slow` runs the long tests.
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/setup.sh test
exec .venv/bin/python -m pytest -n auto --maxprocesses 4 --dist worksteal "$@"
