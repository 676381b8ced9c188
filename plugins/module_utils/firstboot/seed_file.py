"""The documents of a NoCloud seed, and a seed that is kept as a file."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..atomic import write_atomically
from ..changes import Change, creation, deletion
from ..errors import KilnError
from ..frame import ResourcePlan
from .iso import build_iso, read_iso


def seed_files(options: Mapping[str, Any]) -> dict[str, str]:
    """cloud-init needs both user-data and meta-data, even if empty."""
    network = options["network_config"]
    if isinstance(network, Mapping) and network.get("network", network).get("version") not in (1, 2):
        raise KilnError("network_config needs `version: 1` or `version: 2`, as a number")
    instance = hashlib.sha256(os.path.basename(options["name"]).encode()).hexdigest()[:16]
    documents = {
        "user-data": options["user_data"] or "",
        "meta-data": options["meta_data"] or {"instance-id": instance},
        "network-config": network,
        "vendor-data": options["vendor_data"],
    }
    # JSON is YAML, and keeps a MAC from being read as a number.
    return {
        name: content if isinstance(content, str) else json.dumps(content, indent=2, sort_keys=True, ensure_ascii=False)
        for name, content in documents.items()
        if content is not None
    }


def plan_seed_file(name: str, files: Mapping[str, str] | None) -> ResourcePlan:
    """Make the file hold `files` or, if that is None, remove it."""
    path = Path(name).expanduser()
    if files is None:
        return ResourcePlan([deletion("seed")], path.unlink) if path.exists() else ResourcePlan()
    if not path.exists():
        changes = [creation("seed")]
    else:
        present = read_iso(path.read_bytes()) or {}
        differing = sorted(key for key in {*present, *files} if present.get(key) != files.get(key))
        changes = [Change(key, "as before", "new" if key in files else "absent") for key in differing]
    return ResourcePlan(changes, lambda: write_atomically(path, build_iso(files)), {"path": str(path)})
