"""Which Talos and Kubernetes a cluster runs, and which go together."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ....module_utils.errors import KilnError

TALOS, KUBERNETES, SCHEMA = "talos_version", "talos_kubernetes_version", "talos_schema"

DEFAULT_TALOS = "v1.12.11"
OLDEST_TALOS = (1, 12)  # The first with the network documents that Kiln writes.
NEWEST_SCHEMA = (1, 13)  # Later schemas move settings that Kiln writes; later Talos still reads this one.
OLDEST_ENROLLING_DISK = (1, 14)  # Before it, only the ISO enrols Talos's Secure Boot keys.
VERSION = re.compile(r"v\d+\.\d+\.\d+(?:-(?:alpha|beta|rc)\.\d+)?")

_DEFAULT_KUBERNETES = {(1, 12): "v1.35.4", (1, 13): "v1.36.3"}
# Each Talos release runs six minor versions of Kubernetes: 1.12 runs 1.30 to 1.35.
_KUBERNETES_OFFSETS = (18, 23)


def numbers(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in re.findall(r"\d+", version)[:3])


def minor(version: str) -> tuple[int, ...]:
    return numbers(version)[:2]


def check_pair(talos: str, kubernetes: str) -> None:
    oldest, newest = ((1, minor(talos)[1] + offset) for offset in _KUBERNETES_OFFSETS)
    if not oldest <= minor(kubernetes) <= newest:
        raise KilnError(
            f"Talos {talos} does not run Kubernetes {kubernetes}; choose one from {_name(oldest)} to {_name(newest)}"
        )


@dataclass(frozen=True)
class Pins:
    """All that would otherwise follow the version of talosctl."""

    talos: str
    kubernetes: str
    schema: str

    @classmethod
    def choose(cls, *sources: Mapping[str, Any]) -> Pins:
        """Each from the first of `sources` that has it, or else its default."""

        def first(name: str) -> str | None:
            return next((source[name] for source in sources if source.get(name)), None)

        talos = first(TALOS) or DEFAULT_TALOS
        newest = f"v1.{minor(talos)[1] + _KUBERNETES_OFFSETS[1]}.0"
        kubernetes = first(KUBERNETES) or _DEFAULT_KUBERNETES.get((1, minor(talos)[1]), newest)
        return cls(talos, kubernetes, first(SCHEMA) or _name(min(minor(talos), NEWEST_SCHEMA)))

    @property
    def facts(self) -> dict[str, str]:
        return {TALOS: self.talos, KUBERNETES: self.kubernetes, SCHEMA: self.schema}


def _name(version: tuple[int, ...]) -> str:
    return "v" + ".".join(map(str, version))
