"""What Kiln hands to Ansible: words for the screen, and plain values."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from ansible import constants
from ansible.utils.display import Display


def say(message: str, *, failure: bool = False) -> None:
    """Show progress at once, without waiting for the task to end."""
    Display().display(message, color=constants.COLOR_ERROR if failure else None)


def warn(message: str) -> None:
    Display().warning(message)


def trace(host: str, command: Sequence[object]) -> None:
    """Show a command at -vvvv. Secrets travel as input or in files, never in one."""
    Display().vvvv(f"EXEC {shlex.join(map(str, command))}", host=host)


def plain(value: Any) -> Any:
    """The value without the subclasses in which Ansible wraps it, which serialisers reject."""
    if isinstance(value, Mapping):
        return {plain(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    return "".join(str(value))


def table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
