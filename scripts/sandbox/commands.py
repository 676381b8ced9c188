"""Run programs, and wait for conditions, with errors that say what happened."""

from __future__ import annotations

import os
import shlex
import subprocess
import time
from collections.abc import Callable
from typing import Any, TypeVar

Word = str | int | os.PathLike[str]
T = TypeVar("T")


class SandboxError(Exception):
    """A failure whose message is complete as it stands."""


def run(*command: Word, **options: Any) -> str:
    """Return a program's output, or raise with what it printed."""
    words = [str(word) for word in command]
    try:
        return output_of(subprocess.run(words, capture_output=True, text=True, **options))
    except FileNotFoundError as error:
        raise SandboxError(f"{error.filename} is missing. Run scripts/setup.") from None


def output_of(result: subprocess.CompletedProcess[str]) -> str:
    if result.returncode != 0:
        printed = (result.stdout + result.stderr)[-4000:]
        raise SandboxError(f"{shlex.join(result.args)} ended with status {result.returncode}:\n{printed}")
    return result.stdout


def wait_for(condition: Callable[[], T | None], what: str, *, seconds: float = 60) -> T:
    """Return the condition's first true value."""
    deadline = time.monotonic() + seconds
    pause = 0.02
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise SandboxError(f"Gave up after {seconds:g} s of waiting for {what}.")
        time.sleep(pause)
        pause = min(pause * 1.5, 1)
    return value
