"""One row of the table of variables."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Flag, auto
from typing import Any

from .values import Parser


class Scope(Flag):
    CLUSTER = auto()  # Read from the nodes, which must agree.
    NODE = auto()
    HYPERVISOR = auto()


@dataclass(frozen=True, eq=False)
class Variable:
    name: str
    scope: Scope
    parse: Parser[Any]
    doc: str  # Markdown, for the reference page.
    default: Any = None  # As a user would write it. A list or a map makes the variable take `NAME__anything` layers.
    default_doc: str = ""  # Says what the default is, where it depends on other variables.

    @property
    def layered(self) -> bool:
        return isinstance(self.default, list | dict)
