"""A node's disks, and the choice of one by `talos_install_disk`."""

from __future__ import annotations

import operator
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ....module_utils.errors import KilnError
from ....module_utils.sizes import format_size
from ...inventory import values
from ...inventory.values import Origin

INSTALL_DISK = "talos_install_disk"

_SIZE = r"(?i)(==|<=|>=|<|>)?\s*(\d+(?:\.\d+)?)\s*(?:([kmgtp])(i)?)?b?"
_OPERATORS = {"==": operator.eq, "<=": operator.le, ">=": operator.ge, "<": operator.lt, ">": operator.gt}
# The patterns of Talos's diskSelector, each with its field of the disk.
_PATTERNS = {name: name for name in ("model", "serial", "modalias", "uuid", "wwid")} | {"busPath": "bus_path"}
_SELECTOR = values.options(
    size=values.matching(_SIZE, "a size; write it like 500GB or '>= 1TiB'"),
    type=values.choice("ssd", "hdd", "nvme", "sd"),
    **dict.fromkeys(_PATTERNS, values.text),
)
_PATH = values.matching(r"/dev/\S+", "a disk's path; write it like /dev/nvme0n1, or give a selector as a map")


@dataclass(frozen=True)
class Disk:
    path: str
    size: int
    bus_path: str
    links: tuple[str, ...]
    selectable: bool  # No selector matches a disk whose transport Talos does not know.
    details: Mapping[str, Any] = field(default_factory=dict, compare=False)

    @classmethod
    def of(cls, spec: Mapping[str, Any]) -> Disk:
        links, selectable = tuple(spec.get("symlinks", ())), bool(spec.get("transport"))
        return cls(spec["dev_path"], spec["size"], spec.get("bus_path", ""), links, selectable, spec)

    def __str__(self) -> str:
        return f"{self.path} ({format_size(self.size)})"


def parse_install_disk(value: Any, origin: Origin) -> str | dict[str, str]:
    if not isinstance(value, Mapping):
        return _PATH(value, origin)
    if not (selector := _SELECTOR(value, origin)):
        raise KilnError("is an empty selector, which any disk matches; give a serial, a wwid, a model or a size")
    return selector


def choose_disk(wanted: str | Mapping[str, str], disks: Sequence[Disk], system_disk: str | None) -> Disk:
    """The one disk that is meant. Talos itself would erase the first of several, and installs itself only once."""
    if isinstance(wanted, str):
        found = [disk for disk in disks if wanted in (disk.path, *disk.links)]
    else:
        found = [disk for disk in disks if disk.selectable and all(_has(disk, *each) for each in wanted.items())]
    if len(found) != 1:
        raise KilnError(
            f"matches {len(found) or 'none'} of the machine's disks, so nothing was installed. It has "
            f"{', '.join(map(_in_full, disks)) or 'no disk'}; name exactly one, by its path or its serial"
        )
    if system_disk not in (None, found[0].path):
        raise KilnError(
            f"is {found[0].path}, but Talos is on {system_disk} already and would stay there; "
            "name that disk, or erase it and boot Talos's ISO"
        )
    return found[0]


def _has(disk: Disk, key: str, wanted: str) -> bool:
    if key in _PATTERNS:
        return bool(re.fullmatch(re.escape(wanted).replace(r"\*", ".*"), disk.details.get(_PATTERNS[key], "")))
    if key == "size" and (size := re.fullmatch(_SIZE, wanted)):
        comparison, number, unit, binary = size.groups()
        factor = (1024 if binary else 1000) ** ("kmgtp".index(unit.lower()) + 1) if unit else 1
        return bool(_OPERATORS[comparison or "=="](disk.size, int(float(number) * factor)))
    if wanted in ("ssd", "hdd"):
        return bool(disk.details.get("rotational")) == (wanted == "hdd")
    return bool(disk.details["transport"] == {"sd": "mmc"}.get(wanted, wanted))


def _in_full(disk: Disk) -> str:
    known = "".join(f", {key} {disk.details[key]}" for key in ("model", "serial") if disk.details.get(key))
    return f"{disk.path} ({format_size(disk.size)}{known})"
