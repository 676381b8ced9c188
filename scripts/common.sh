# shellcheck shell=bash
# Sourced by the scripts beside it.
set -euo pipefail

repository=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
venv=$repository/.venv
export PATH=$venv/bin:$PATH:/usr/sbin:/sbin

have() { command -v "$1" >/dev/null; }
say() { printf '\n==> %s\n' "$*"; }
die() { printf '%s\n' "$*" >&2 && exit 1; }
as_root() { if ((EUID == 0)); then "$@"; else sudo --preserve-env --set-home env "PATH=$PATH" "$@"; fi; }

# A script's opening comment is its help.
usage() { sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"; }
