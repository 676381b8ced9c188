"""Where the controller keeps downloads, for all of the user's clusters."""

from __future__ import annotations

import hashlib
import os
from pathlib import Path


def release_folder(program: str, source: str, version: str) -> Path:
    """Each source has a folder of its own, so that a mirror's files never pass for another's."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
    return cache / "kiln" / program / hashlib.sha256(source.encode()).hexdigest()[:8] / version
