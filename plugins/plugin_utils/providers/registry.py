"""Finds the hypervisor back ends and the distributions, so that a new one is only a new folder."""

from __future__ import annotations

from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from .backend import Backend
from .distribution import Distribution


@cache
def backends() -> dict[str, Backend]:
    return _discover("hypervisors", "backend")


@cache
def distributions() -> dict[str, Distribution]:
    return {**_discover("distributions", "distribution"), "none": Distribution()}


def load(folder: str, name: str, module: str) -> Any:
    """The one way in which the core reaches a provider: `MODULE` in `FOLDER/NAME/module.py`."""
    return getattr(import_module(f"..{folder}.{name}.{module}", __package__), module.upper())


def _discover(folder: str, module: str) -> dict[str, Any]:
    names = sorted(file.parent.name for file in (Path(__file__).parents[1] / folder).glob(f"*/{module}.py"))
    return {name: load(folder, name, module) for name in names}
