"""What a VM's mark remembers, since there is no state file to remember it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from ...module_utils.marks import ADOPTED
from ..inventory.specs import NicSpec, Role, Route
from .record import Record

_LATER = ("adopted", "host_key", "epoch")


@dataclass(frozen=True)
class Built:
    """The inputs of the guest's first boot. Images and first-boot config are kept as digests."""

    image: str
    config: str
    first_boot: str
    user: str
    hostname: str
    secure_boot: bool
    nics: tuple[NicSpec, ...]
    adopted: bool = False  # Someone else installed the guest, and the digests are of the inventory at its adoption.
    host_key: str = ""  # Such a guest's own SSH host key.
    epoch: str = ""  # The cluster's when the guest was built. Its credentials depend on it.

    @property
    def lifeline(self) -> NicSpec:
        """The NIC through which Kiln reaches the node."""
        return min(self.nics, key=lambda nic: (not nic.static, nic.ip == "none", nic.ip6 == "none" == nic.ip))


@dataclass(frozen=True)
class Provenance:
    cluster: str
    host: str
    role: Role
    generation: int  # How often the root disk has been replaced.
    built: Built
    record: Record
    adopted: bool = False  # Someone else made the VM. Unlike `built.adopted`, this outlasts `replace`.
    halted: bool = False  # `stop` shut it down, and only `start` is to start it.
    moving_to: str = ""  # A copy may be on that hypervisor. If a whole one is, that is the VM, and this is not.

    def to_details(self) -> dict[str, Any]:
        """The form that goes into `Mark.details`."""
        details = asdict(self)
        defaults = asdict(NicSpec(name=""))
        details["role"] = self.role.value
        details["built"]["nics"] = [
            {
                key: list(value) if isinstance(value, tuple) else value
                for key, value in nic.items()
                if value != defaults[key]
            }
            for nic in details["built"]["nics"]
        ]
        # Left out while unset, so that the mark of a VM that Kiln made keeps format 1.
        for holder, keys in ((details, (ADOPTED, "halted", "moving_to")), (details["built"], _LATER)):
            for key in (key for key in keys if not holder[key]):
                del holder[key]
        return details

    @classmethod
    def from_details(cls, details: Mapping[str, Any]) -> Provenance:
        nics = tuple(map(read_nic, details["built"]["nics"]))
        return cls(
            cluster=details["cluster"],
            host=details["host"],
            role=Role(details["role"]),
            generation=details["generation"],
            built=Built(**{**details["built"], "nics": nics}),
            record=Record(**details["record"]),
            adopted=details.get(ADOPTED, False),
            halted=details.get("halted", False),
            moving_to=details.get("moving_to", ""),
        )


def read_nic(stored: Mapping[str, Any]) -> NicSpec:
    given: dict[str, Any] = {key: tuple(value) if isinstance(value, list) else value for key, value in stored.items()}
    given["routes"] = tuple(Route(**route) for route in stored.get("routes", ()))
    return NicSpec(**given)
