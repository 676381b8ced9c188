"""What a VM's mark remembers, since there is no state file to remember it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from ..inventory.specs import NicSpec, Role, Route
from .record import Record


@dataclass(frozen=True)
class Built:
    """The inputs that only `replace` can change. Images and first-boot config are kept as digests."""

    image: str
    config: str
    first_boot: str
    user: str
    hostname: str
    secure_boot: bool
    nics: tuple[NicSpec, ...]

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
        return details

    @classmethod
    def from_details(cls, details: Mapping[str, Any]) -> Provenance:
        nics = tuple(map(_nic, details["built"]["nics"]))
        return cls(
            cluster=details["cluster"],
            host=details["host"],
            role=Role(details["role"]),
            generation=details["generation"],
            built=Built(**{**details["built"], "nics": nics}),
            record=Record(**details["record"]),
        )


def _nic(stored: Mapping[str, Any]) -> NicSpec:
    given: dict[str, Any] = {key: tuple(value) if isinstance(value, list) else value for key, value in stored.items()}
    given["routes"] = tuple(Route(**route) for route in stored.get("routes", ()))
    return NicSpec(**given)
