#!/usr/bin/env bash
# Installs the npm dependencies if they are missing or stale, then builds.
source "$(dirname "$0")/common.sh"

check_install() {
  node --no-node-snapshot scripts/check-install.cjs
}

if ! check_install 2>/dev/null; then
  install_dependencies
  # The addon's install script compiles it on a platform for which it ships no binary.
  check_install 2>/dev/null || npm rebuild isolated-vm >&2
  check_install
fi
npm run --silent build >&2
