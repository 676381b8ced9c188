"""The settings that k3s ends up with: arguments beat its config files, and those beat its environment."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import yaml

from ....module_utils.errors import KilnError
from . import keys, layout
from .config import enabled

Flags = list[tuple[str, Any]]


def parse_arguments(arguments: Sequence[str]) -> tuple[str, Flags]:
    """k3s's command, such as `server`, and its flags."""
    command, rest = "", list(arguments)
    flags: Flags = []
    while rest:
        word = rest.pop(0)
        if not word.startswith("-"):
            if command:
                after = flags[-1][0] if flags else command
                raise KilnError(f"k3s has a stray argument after {after}; remove it, or write it as --flag=value")
            command = word
            continue
        name, equals, value = word.lstrip("-").partition("=")
        key = keys.ALIASES.get(name, name)
        stands_alone = key in keys.SWITCHES or not rest or (key not in keys.KEYS and rest[0].startswith("-"))
        flags.append((key, value if equals else True if stands_alone else rest.pop(0)))
    return command, flags


def config_file(flags: Flags, environment: Mapping[str, str]) -> str:
    given = next((str(value) for key, value in flags if key == "config"), layout.CONFIG)
    path = environment.get("K3S_CONFIG_FILE") or given
    if not path.startswith("/"):
        raise KilnError(f"k3s's config is at no absolute path; put its keys in {layout.CONFIG}")
    return path


def effective(flags: Flags, files: Mapping[str, str], environment: Mapping[str, str]) -> dict[str, Any]:
    """As one config.yaml. `files` has the config file and then its drop-ins, by path."""
    settings: dict[str, Any] = {}
    for key, value in [*_merged(files).items(), *flags]:
        name = keys.ALIASES.get(key, key)
        if name in keys.LISTS:
            settings[name] = _listed(settings.get(name)) + _listed(value)
        else:
            settings[name] = value[-1] if isinstance(value, list) and value else "" if value is None else value
    fallback = {key: environment[name] for name, key in keys.VARIABLES.items() if environment.get(name)}
    settings = {key: value for key, value in (fallback | settings).items() if key != "config" and value != []}
    return {key: enabled(settings, key) if key in keys.SWITCHES else settings[key] for key in sorted(settings)}


def _merged(files: Mapping[str, str]) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for path, text in files.items():
        for written, value in load_map(path, text).items():
            key = str(written).removesuffix("+")
            merged[key] = _listed(merged[key]) + _listed(value) if key != written and key in merged else value
    return merged


def load_map(path: str, text: str) -> dict[str, Any]:
    """Like k3s, it reads the first document only."""
    try:
        return dict(next(yaml.safe_load_all(text), None) or {})
    except (yaml.YAMLError, TypeError, ValueError):
        raise KilnError(f"{path} is no YAML map, so k3s would not start again; mend it") from None


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value in (None, "") else [value]
