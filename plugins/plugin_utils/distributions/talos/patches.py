"""The user's patches, read for what they say before talosctl applies them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import yaml

from ....module_utils.errors import KilnError
from ...inventory.specs import Document, NodeSpec
from .network import Json

DIRECTIVE = "$patch"


class BadConfig(KilnError):
    """`source` is the patch that Talos objects to."""

    def __init__(self, source: str, reason: str) -> None:
        super().__init__(f"{source}: {reason}")
        self.source, self.reason = source, reason


@cache
def documents_in(patch: Document) -> tuple[Json, ...]:
    """Refuses what is no patch."""
    try:
        documents = tuple(document for document in yaml.safe_load_all(patch.text) if document)
    except (yaml.YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}" if mark else ""
        raise BadConfig(patch.source, f"is not valid YAML{where}; check its indentation and quotes") from None
    if any(not isinstance(document, dict) or "op" in document for document in documents):
        raise BadConfig(
            patch.source,
            "is not a strategic merge patch; write it as the part of the machine config that it sets "
            "(Talos cannot apply JSON patches to a config of several documents)",
        )
    return documents


def title(document: Json) -> str:
    """What Talos merges documents by. The main one's is empty."""
    return " ".join(str(document[key]) for key in ("kind", "name") if key in document)


def leaves(document: Json) -> Iterator[tuple[str, Any]]:
    """Every value by its dotted path, which starts with the document's title. A list is one value."""

    def below(value: Any, path: str) -> Iterator[tuple[str, Any]]:
        if isinstance(value, dict) and value:
            for key, item in value.items():
                yield from below(item, f"{path}.{key}" if path else str(key))
        else:
            yield path, value

    return below(document, title(document))


def maps(value: Any) -> list[Json]:
    """The entries of what should be a list of maps. It is for talosctl to object to anything else."""
    entries = value if isinstance(value, list) else []
    return [entry for entry in entries if isinstance(entry, dict) and DIRECTIVE not in entry]


@dataclass(frozen=True)
class Patches:
    documents: tuple[Json, ...]
    values: tuple[tuple[str, Any], ...]  # By path, in the order in which they apply.

    @classmethod
    def of(cls, spec: NodeSpec) -> Patches:
        documents = tuple(document for patch in spec.settings["talos_patches"] for document in documents_in(patch))
        return cls(documents, tuple(leaf for document in documents for leaf in leaves(document)))

    def sets(self, *paths: str) -> bool:
        """Whether a patch has a value at or below one of these."""
        return any(
            f"{given}.".startswith(f"{path}.") and value not in (None, [], {}) and not given.endswith(DIRECTIVE)
            for given, value in self.values
            for path in paths
        )

    def deletes(self, path: str) -> bool:
        """Whether a patch deletes this, or a part of it, or what holds it. Talos then insists on finding it."""
        deleted = (
            given.removesuffix(DIRECTIVE).rstrip(".") + "."
            for given, value in self.values
            if given.endswith(DIRECTIVE) or (isinstance(value, list) and DIRECTIVE in repr(value))
        )
        return any(f"{path}.".startswith(each) or each.startswith(f"{path}.") for each in deleted)

    def last(self, path: str) -> Any:
        return next((value for given, value in reversed(self.values) if given == path), None)

    def entries(self, path: str) -> list[Any]:
        """Of a list, which each patch appends to."""
        return [entry for given, value in self.values if given == path and isinstance(value, list) for entry in value]
