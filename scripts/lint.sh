#!/usr/bin/env bash
# Runs every static check, even after one has failed.
source "$(dirname "$0")/common.sh"

tools=.cache/lint
pins=scripts/lint-requirements.txt
failed=()

install_python_tools() {
  ensure_packages python3-venv
  python3 -m venv --clear "$tools"
  "$tools/bin/pip" install --quiet --disable-pip-version-check --requirement "$pins"
  cp "$pins" "$tools/pins"
}

check() {
  echo "> $*"
  "$@" || failed+=("  $*")
}

# The build checks the types of src/.
bash scripts/setup.sh
cmp -s "$pins" "$tools/pins" || install_python_tools

check biome check --error-on-warnings
check tsx scripts/layers.ts
check knip
check tsc --project scripts
check tsc --project src/dashboard
check "$tools/bin/ruff" check
check "$tools/bin/ruff" format --check
check "$tools/bin/mypy"
# The oldest standard library that mypy can check against. Ruff checks the syntax for 3.9.
check "$tools/bin/mypy" --python-version 3.10
check tsx scripts/schema.ts --check
((${#failed[@]} == 0)) || fail "These checks failed:" "${failed[@]}"
