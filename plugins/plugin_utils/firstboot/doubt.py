"""What the checks of a first-boot config report."""

from __future__ import annotations

import re
from enum import Enum, auto
from typing import NamedTuple


class Weight(Enum):
    NO_EFFECT = auto()  # A warning.
    LOCKS_OUT = auto()  # An error, unless Kiln never logs in to the node.
    UNUSABLE = auto()  # An error.


class Doubt(NamedTuple):
    message: str
    weight: Weight = Weight.NO_EFFECT


def refuses_logins(shell: object) -> bool:
    return bool(re.search(r"/(nologin|false)$", str(shell)))
