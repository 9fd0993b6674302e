#!/usr/bin/env bash
# npm's `prepare` hook. `npm pack` and a global install from git run it without the development dependencies.
source "$(dirname "$0")/common.sh"

# To prepare a git dependency, npm runs `npm install` in a temporary clone, with _PACOTE_NO_PREPARE_ set. That
# inherits --global, and so replaces the install directory with a symlink to the clone, which is then deleted.
# It also deletes dependencies that were already extracted there. package.json has `bundleDependencies` for
# that reason: npm extracts a package that has any before it extracts the other dependencies.
install_directory=${npm_config_global_prefix:-}/lib/node_modules/evolve-sidecar
if [[ -n ${_PACOTE_NO_PREPARE_:-} && -L $install_directory && $install_directory -ef . ]]; then
  rm "$install_directory"
  mkdir "$install_directory"
fi

[[ -x node_modules/.bin/tsc ]] || install_dependencies
npm run --silent build >&2
