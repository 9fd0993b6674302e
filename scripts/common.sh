# shellcheck shell=bash
# Sourced by the scripts beside it, which then run from the package's root.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
PATH="$PWD/node_modules/.bin:$PATH"

fail() {
  printf '%s\n' "$@" >&2
  exit 1
}

node_major=$(node -p 'parseInt(process.versions.node)')
((node_major >= 26)) || fail "Node 26 or later is required, but this is Node $node_major. Run: nvm install 26"

# An npm that runs this script exports its own flags, such as --global and --dry-run; these override them.
# Without --ignore-scripts, `prepare` would run recursively.
install_dependencies() {
  npm ci --global=false --location=project --prefix="$PWD" --dry-run=false --ignore-scripts \
    --include=dev --include=optional --no-audit --no-fund --loglevel=error >&2
}

# Installs those of the given Debian packages whose programs are absent, or fails with the command that does.
ensure_packages() {
  local package missing=() sudo=()
  for package in "$@"; do
    has_package "$package" >/dev/null 2>&1 || missing+=("$package")
  done
  ((${#missing[@]})) || return 0

  command -v apt-get >/dev/null || fail "Install these (Debian's names) and try again: ${missing[*]}"
  if [[ $(id -u) != 0 ]]; then
    sudo=(sudo -n)
    sudo -n true 2>/dev/null || fail "System packages are missing. Run this, then try again:" \
      "  sudo apt-get update && sudo apt-get install -y ${missing[*]}"
  fi
  echo "Installing system packages: ${missing[*]}" >&2
  # One unreachable source fails the update, though the others may have what we need.
  "${sudo[@]}" apt-get update -qq >&2 || true
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
}

has_package() {
  case $1 in
    bubblewrap) command -v "${SCIENCE_AGENT_EVOLVE_BWRAP:-bwrap}" ;;
    python3-venv) python3 -c 'import ensurepip, venv' ;;
    *) command -v "$1" ;;
  esac
}

# Python candidates need bubblewrap and the default environment, which tests and benchmarks share.
prepare_python_sandbox() {
  ensure_packages bubblewrap python3-venv
  export SCIENCE_AGENT_EVOLVE_ENV_DIR="$PWD/.cache/envs"
  node dist/cli/main.js install >&2
}
