"""What a hypervisor was found to hold."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .provenance import Provenance


class StoredDisk(NamedTuple):
    storage: str
    size: int  # As the guest sees it.


class Room(NamedTuple):
    total: int
    free: int


class MacHolder(NamedTuple):
    id: str
    label: str  # Its name and place.


@dataclass(frozen=True)
class Footprint:
    """What a VM takes of its hypervisor. While it is stopped, that is only its disks."""

    cpus: int = 0
    memory: int = 0
    disks: Mapping[str, StoredDisk] = field(default_factory=dict)  # Kiln's, by name.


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
    footprint: Footprint = field(default_factory=Footprint)
    paused: bool = False
    away: str = ""  # The host that it is on, if that is in no inventory and `hypervisor` only answers for it.
    kept_up: bool = False  # The hypervisor would start it again if its guest shut down.

    @property
    def place(self) -> str:
        return self.away or self.hypervisor


@dataclass(frozen=True)
class OtherVm:
    """A VM without this cluster's mark, whose name `discover` or `adopt` asked about."""

    name: str
    id: str
    running: bool
    hypervisor: str
    # It as it is, in the inventory's words and without a secret. `vm_name`, `vm_state` and the NICs are the core's.
    variables: Mapping[str, Any] = field(default_factory=dict)
    nics: Sequence[Mapping[str, Any]] = ()  # In order, as entries of `vm_nics`. Each has its `mac`.
    addresses: Mapping[str, Sequence[str]] = field(default_factory=dict)  # By MAC, as far as the hypervisor sees.
    unexpressed: Sequence[str] = ()  # What it has that no variable says, and what becomes of that.
    refusal: str = ""  # Why it cannot be adopted, and what to do: it is a template, or another cluster's.
    detail: Any = field(default=None, repr=False)  # The back end's own.


@dataclass(frozen=True)
class Survey:
    """What one hypervisor holds. A VM is listed by exactly one hypervisor."""

    vms: tuple[FoundVm, ...] = ()  # Of every cluster with this cluster's name, whatever its id.
    others: tuple[OtherVm, ...] = ()
    # By each of its peers that is down, the ids of the VMs there that may be this cluster's.
    hidden: Mapping[str, Sequence[str]] = field(default_factory=dict)
    remnants: Mapping[str, int] = field(default_factory=dict)  # Root disk generation by VM name, where the VM is gone.
    free_memory: int = 0
    arch: str = "x86_64"  # Or aarch64.
    detail: Any = field(default=None, repr=False)  # The back end's own.
    software: str = ""  # What it runs, with versions, for a bug report.
    cpus: int | None = None  # None where the hypervisor does not tell.
    memory: int | None = None
    room: Mapping[str, Room] = field(default_factory=dict)  # By pool or storage.
    default_storage: str = ""
    macs: Mapping[str, Sequence[MacHolder]] = field(default_factory=dict)  # Of anyone's VMs; at least all that matter.
    claims: Sequence[str] = ()  # Their names, of any cluster.
    claims_store: str = ""  # The same for hypervisors that keep theirs in one place.
