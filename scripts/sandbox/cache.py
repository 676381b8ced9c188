"""Slow builds, made once per machine and named by their recipe."""

from __future__ import annotations

import fcntl
import hashlib
import shutil
from collections.abc import Callable
from pathlib import Path

# Root builds these and any user may read them, so they live in the machine's cache and not in a home.
CACHE = Path("/var/cache/kiln-sandbox")


def cached(name: str, recipe: object, build: Callable[[Path], None]) -> Path:
    """Return the folder that `build` filled. It gets its name only when whole, and concurrent callers build once."""
    folder = CACHE / f"{name}-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:12]}"
    if folder.exists():
        return folder
    CACHE.mkdir(exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            partial = CACHE / f"{name}.partial"
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            build(partial)
            partial.rename(folder)
    return folder
