"""Reads parts of a user's document that may have any type."""

from __future__ import annotations

from typing import Any


def as_map(value: Any) -> dict[Any, Any]:
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    """A single value counts as a list of one."""
    return value if isinstance(value, list) else [value] if value else []
