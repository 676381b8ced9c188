"""Sizes as people write them. Every unit is binary."""

from __future__ import annotations

import re
from decimal import Decimal

from .errors import KilnError

KIB, MIB, GIB, TIB = (1024**power for power in range(1, 5))

_UNITS = {"T": TIB, "G": GIB, "M": MIB, "K": KIB}
_SIZE = re.compile(r"(?P<number>\d+(?:\.\d+)?)\s*(?:(?P<unit>[KMGT])(?:I?B|I)?|(?P<bytes>B))?", re.IGNORECASE)


def parse_size(value: object, bare_unit: int) -> int:
    """The bytes in `2G`, `2GiB`, `2 GB` or `512M`; a bare number counts in `bare_unit`."""
    match = _SIZE.fullmatch(str(value).strip())
    if not match:
        raise KilnError(f"{value!r} is not a size; write it like 512M or 20G")
    unit = 1 if match["bytes"] else _UNITS.get((match["unit"] or "").upper(), bare_unit)
    return int(Decimal(match["number"]) * unit)


def format_size(size: int) -> str:
    """The size in the largest unit that divides it, which `parse_size` reads back exactly."""
    return next((f"{size // unit}{name}" for name, unit in _UNITS.items() if size and size % unit == 0), f"{size}B")


def format_roughly(size: int) -> str:
    """For people only, such as `15.6G`."""
    name, unit = next(((name, unit) for name, unit in _UNITS.items() if size >= unit), ("", 1))
    return f"{size / unit:.1f}".removesuffix(".0") + name


def round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit
