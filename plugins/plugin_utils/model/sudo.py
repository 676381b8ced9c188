"""How a command that `ssh` or `sh` runs gets to run as root."""

from __future__ import annotations

_AS_ROOT = 'if [ "$(id -u)" = 0 ]; then exec {0}; else exec sudo -n {0}; fi'
# The password must not reach the command where sudo does not ask for it.
_AS_ROOT_BY_PASSWORD = (
    'if [ "$(id -u)" = 0 ]; then read -r _; exec {0}; '
    "elif sudo -n true 2>/dev/null; then read -r _; exec sudo -n {0}; else exec sudo -S -p '' {0}; fi"
)


def as_root(command: str, *, by_password: bool) -> str:
    """A password is the first line of the input."""
    return (_AS_ROOT_BY_PASSWORD if by_password else _AS_ROOT).format(command)
