#!/usr/bin/env bash
# Sets everything up, then runs uqrun with any arguments.
set -euo pipefail
"$(dirname "$0")/setup.sh"
exec "$(dirname "$0")/../.venv/bin/uqrun" "$@"
