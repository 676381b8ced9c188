"""How two states of an object differ, in words that hold no secret."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from ...module_utils.changes import Change, creation, deletion
from ..kubernetes.api import Json
from ..kubernetes.objects import Ref

_SERVERS_OWN = re.compile(r"status\b|metadata\.(managedFields|resourceVersion|generation)\b")
# A password may be in any other text: in an argument, an environment variable, an annotation or a ConfigMap.
_PLAIN_TEXT = re.compile(
    r"(^|\.)(image|imagePullPolicy|type|protocol|storageClassName|serviceAccountName|cpu|memory|storage|mountPath"
    r"|addresses\[\d+\]|labels\..*|nodeSelector\..*)$"
)
_PRIVATE = re.compile(r"(?i)^(data|stringData|binaryData)\b|pass|secret|token|credential|key|\bpin\b")
_MOST_FIELDS = 12


def compare(ref: Ref, before: Json | None, after: Json | None) -> list[Change]:
    if before is None or after is None:
        return [creation(str(ref)) if before is None else deletion(str(ref))]
    old, new = dict(_leaves(before)), dict(_leaves(after))
    paths = [path for path in old | new if old.get(path) != new.get(path) and not _SERVERS_OWN.match(path)]
    changes = [
        Change(f"{ref}: {path}", _show(path, old, "hidden"), _show(path, new, "hidden, new"))
        for path in paths[:_MOST_FIELDS]
    ]
    more = len(paths) - _MOST_FIELDS
    return [*changes, Change(f"{ref}: {more} more fields", "as before", "new")] if more > 0 else changes


def _show(path: str, fields: Mapping[str, Any], otherwise: str) -> str:
    if path not in fields:
        return "absent"
    value = fields[path]
    is_plain = not _PRIVATE.search(path) and (not isinstance(value, str) or _PLAIN_TEXT.search(path))
    return str(value) if is_plain else f"({otherwise})"


def _leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict) and value:
        for key, item in value.items():
            yield from _leaves(item, f"{path}.{key}" if path else str(key))
    elif isinstance(value, list) and value:
        for index, item in enumerate(value):
            yield from _leaves(item, f"{path}[{index}]")
    elif value is not None:
        yield path, value
