"""Plain data: YAML output, the merge rule for layered documents, and options that were left unset."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any


def dump_yaml(data: object) -> str:
    import yaml  # Only the controller needs PyYAML, unless a module is given data in place of text.

    dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
    return yaml.dump(data, Dumper=dumper, sort_keys=False, allow_unicode=True, width=2**20)


def merge(base: Any, layer: Any) -> Any:
    """`layer` on top of `base`: maps merge, lists append, and anything else replaces."""
    if isinstance(base, Mapping) and isinstance(layer, Mapping):
        return {**base, **{key: merge(base[key], value) if key in base else value for key, value in layer.items()}}
    if isinstance(base, list) and isinstance(layer, list):
        return base + layer
    if isinstance(base, tuple) and isinstance(layer, tuple):
        return base + layer
    return layer


def without_none(value: Any) -> Any:
    """Without the options that are None, at any depth. Ansible would check them against their types and choices."""
    if isinstance(value, Mapping):
        return {key: without_none(item) for key, item in value.items() if item is not None}
    return [without_none(item) for item in value] if isinstance(value, (list, tuple)) else value
