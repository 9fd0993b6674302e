#!/usr/bin/env bash
# Sets up all that the benchmarks need and runs them. See docs/benchmarks.md.
source "$(dirname "$0")/common.sh"

bash scripts/setup.sh
prepare_python_sandbox
exec tsx bench/main.ts "$@"
