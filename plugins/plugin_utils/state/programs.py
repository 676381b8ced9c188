"""Finding and running the programs that Kiln needs on the controller."""

from __future__ import annotations

import platform
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ...module_utils.architectures import GO_NAMES
from ...module_utils.errors import KilnError


def installed(name: str) -> Iterator[str]:
    """Where it may be: on PATH, or beside this Python."""
    return filter(None, (shutil.which(name), str(Path(sys.executable).with_name(name))))


def this_platform() -> str:
    """As in the names of Go programs' releases."""
    return f"{platform.system().lower()}-{GO_NAMES.get(platform.machine(), platform.machine())}"


def run_program(
    path: str, arguments: Sequence[str | Path], env: Mapping[str, str] | None, timeout: float
) -> subprocess.CompletedProcess[str]:
    """Its status, and TimeoutExpired, are the caller's to explain."""
    try:
        return subprocess.run(
            [path, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            env=env,
            timeout=timeout,
            check=False,
        )
    except OSError as error:
        raise KilnError(f"cannot run {path}: {error.strerror}") from None
