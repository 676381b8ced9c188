"""What a machine that is no VM shows of itself, in maintenance mode or with its config."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

from .addressing import link_with
from .disks import Disk
from .machine_config import MachineConfig
from .node import NodeApi, schematic_in

BY_KILN = "kiln.cluster/installed"  # A node annotation.
# Boards that were never given a UUID of their own.
_NO_UUIDS = ("03000200-0400-0500-0006-000700080009", "00020003-0004-0005-0006-000700080009")


@dataclass(frozen=True)
class Hardware:
    identity: str
    addresses: tuple[str, ...]
    link: str  # The one with the address at which it answered.
    schematic: str
    secure_boot: bool
    disks: tuple[Disk, ...] | None = None  # These two only in maintenance mode.
    system_disk: str | None = None
    is_adopted: bool = False  # Its config is not one that Kiln installed it with.

    @classmethod
    def of(cls, node: NodeApi, config: MachineConfig | None) -> Hardware:
        """`config` is None in maintenance mode."""
        in_maintenance = config is None
        get = partial(node.specs, in_maintenance=in_maintenance)
        addresses = get("addresses")
        own = [each["address"].partition("/")[0] for each in addresses if each["scope"] == "global"]
        return cls(
            identity=_identity(get("systeminformation"), get("links")),
            addresses=tuple(dict.fromkeys([node.address, *own])),
            link=link_with(node.address, addresses),
            schematic=schematic_in(get("extensions")),
            secure_boot=any(state["secureBoot"] for state in get("securitystate")),
            disks=tuple(node.disks_in_maintenance()) if in_maintenance else None,
            system_disk=next((disk["devPath"] for disk in get("systemdisk")), None) if in_maintenance else None,
            is_adopted=config is not None and f"machine.nodeAnnotations.{BY_KILN}" not in config.settings,
        )


class BareMachines(dict[str, Hardware]):
    """What this run has seen of each, by name."""


class FirstMarks(dict[str, str]):
    """The marks of those that are still in maintenance mode, where nothing can be written. Their configs bring them."""


def _identity(boards: list[Any], links: list[Any]) -> str:
    uuid = next((board.get("uuid", "").lower() for board in boards), "")
    if len(set(uuid)) > 3 and uuid not in _NO_UUIDS:
        return str(uuid)
    return str(min((link["permanentAddr"] for link in links if link.get("permanentAddr")), default=""))
