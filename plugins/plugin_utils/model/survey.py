"""What a hypervisor was found to hold."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from .provenance import Provenance


@dataclass(frozen=True)
class FoundVm:
    """A VM that bears a cluster's mark, and is the very VM that the mark was made for."""

    name: str
    id: str  # Its UUID or VMID.
    owner: str  # The cluster's id.
    provenance: Provenance
    running: bool
    hypervisor: str
    detail: Any = field(default=None, repr=False)  # The back end's own.


@dataclass(frozen=True)
class Survey:
    """What one hypervisor holds. A VM is listed by exactly one hypervisor."""

    vms: tuple[FoundVm, ...] = ()  # Of every cluster with this cluster's name, whatever its id.
    remnants: Mapping[str, int] = field(default_factory=dict)  # Root disk generation by VM name, where the VM is gone.
    free_memory: int = 0
    arch: str = "x86_64"  # Or aarch64.
    detail: Any = field(default=None, repr=False)  # The back end's own.
    software: str = ""  # What it runs, with versions, for a bug report.
