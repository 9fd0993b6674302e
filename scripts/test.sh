#!/usr/bin/env bash
# Sets up all that the tests need and runs them. Arguments go to vitest.
source "$(dirname "$0")/common.sh"

ensure_packages bubblewrap python3-venv curl git redis-server
[[ -n ${CHROMIUM:-} ]] || ensure_packages chromium
bash scripts/setup.sh
prepare_python_sandbox
# The slow tier runs real coding agents, which are too large to be dependencies.
if [[ " $* " == *" --project slow "* ]]; then
  pins=scripts/agent-packages.txt
  if ! cmp -s "$pins" .cache/agents/pins; then
    xargs npm install --global=false --prefix="$PWD/.cache/agents" --ignore-scripts --no-audit --no-fund --loglevel=error <"$pins" >&2
    cp "$pins" .cache/agents/pins
  fi
fi
exec vitest run "$@"
