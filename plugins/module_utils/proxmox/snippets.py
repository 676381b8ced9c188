"""Snippet files, on the node."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..changes import Change, creation
from ..errors import KilnError
from ..frame import ResourcePlan

SNIPPET_OPTIONS: dict[str, dict[str, Any]] = {"path": {"type": "path"}, "content": {"type": "str", "no_log": True}}

_MODE = 0o600


def plan_snippet(item: Mapping[str, Any]) -> ResourcePlan:
    if item["content"] is None:
        raise KilnError("give its content")
    path, content = Path(item["path"]), item["content"].encode()
    if not path.parent.parent.is_dir():
        raise KilnError(f"there is no storage at {path.parent.parent}; is this host the Proxmox node?")
    return ResourcePlan(_compare(path, content), lambda: _write(path, content))


def _compare(path: Path, content: bytes) -> list[Change]:
    if not path.exists():
        return [creation("snippet")]
    mode = path.stat().st_mode & 0o777
    changes = [Change("content", "(hidden)", "(changed)")] if path.read_bytes() != content else []
    return changes + ([Change("mode", f"{mode:04o}", f"{_MODE:04o}")] if mode != _MODE else [])


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(exist_ok=True)
    # Always the same name, so that the next run takes over what an interrupted one left.
    partial = path.with_name(f".{path.name}.partial")
    partial.unlink(missing_ok=True)
    with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, _MODE), "wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)
