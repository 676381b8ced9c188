"""What the controller and the cluster run."""

from __future__ import annotations

import json
import platform
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import yaml
from ansible.module_utils import distro
from ansible.release import __version__ as ansible_version

from ..model.run import Run

_COLLECTION = Path(__file__).resolve().parents[3]
_LIBRARIES = (
    *("cryptography", "Jinja2", "libvirt-python", "proxmoxer", "pycdlib"),
    *("PyYAML", "requests", "requests-toolbelt", "zstandard"),
)


def controller_versions() -> dict[str, str]:
    return {
        "Kiln": _kiln(),
        "ansible-core": ansible_version,
        "Python": platform.python_version(),
        **{name: _library(name) for name in _LIBRARIES},
        "Controller": f"{distro.name(pretty=True)}, {platform.system()} {platform.release()} {platform.machine()}",
    }


def cluster_versions(run: Run) -> dict[str, str]:
    """By their variables' names. Before the founding, only the run knows what an unset one was resolved to."""
    sources: dict[str, Mapping[str, Any]] = {
        "in the inventory": run.cluster.settings,
        "resolved": run.resolved,
        "recorded": run.record.facts,
    }
    return {
        f"{name} {source}": str(value)
        for source, values in sources.items()
        for name, value in values.items()
        if value and name.endswith("_version")
    }


def _kiln() -> str:
    """Building the collection turns galaxy.yml into the manifest."""
    if (manifest := _COLLECTION / "MANIFEST.json").exists():
        return str(json.loads(manifest.read_text())["collection_info"]["version"])
    version = str(yaml.safe_load((_COLLECTION / "galaxy.yml").read_text())["version"])
    with suppress(OSError, subprocess.CalledProcessError):
        command = ["git", f"--git-dir={_COLLECTION / '.git'}", "rev-parse", "--short", "HEAD"]
        version += f" at {subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()}"
    return version


def _library(name: str) -> str:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return "not installed"
