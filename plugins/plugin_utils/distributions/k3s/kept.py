"""An adopted node's secret settings. The inventory has a placeholder for each, and the secrets file its value."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any

from ....module_utils.errors import KilnError
from ...inventory.problems import Problems
from ...inventory.specs import NodeSpec
from ...model.run import Run
from . import identity

PLACEHOLDER = "(adopted)"
VARIABLES = ("k3s_config", "k3s_environment", "k3s_registries")

_SECRET_NAME = re.compile(r"token|secret|passw|credential|access-key|vpn-auth|(^| )auths?( |$)", re.I)
_NO_SECRET_NAME = re.compile(r"(secrets-encryption.*|-config-secret|-file|-expiration|-ttl)$")
_SECRET_VALUE = re.compile(r"://.*@|^[^/\s]+:\S+@|(password|pwd|token|secret|key)=", re.I)
# Any other variable may be anything.
_PLAIN_VARIABLE = re.compile(r"((CONTAINERD|K3S)_)?(HTTPS?|NO)_PROXY|CONTAINERD_LOG_LEVEL|GO[A-Z]+|PATH|TZ", re.I)


def hide(variable: str, data: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
    """The data with placeholders, and what they stand for by its place."""
    hidden = {}

    def conceal(place: str, value: str) -> str:
        name = place.removeprefix(f"{variable} ")
        if variable == "k3s_environment":
            is_secret = not _PLAIN_VARIABLE.fullmatch(name)
        else:
            is_secret = bool(_SECRET_NAME.search(name)) and not _NO_SECRET_NAME.search(name)
        if not value or not (is_secret or _SECRET_VALUE.search(value)):
            return value
        hidden[place] = value
        return PLACEHOLDER

    return _walk(variable, data, conceal), hidden


def revealed(run: Run, spec: NodeSpec, hostname: str) -> dict[str, Any]:
    """`VARIABLES` as the node gets them. A node that came later gets the value that the adopted ones share."""
    by_node = identity.section(run).get("settings", {})

    def reveal(place: str, value: str) -> str:
        if value != PLACEHOLDER or run.operation == "render":
            return value
        own = by_node.get(hostname, {})
        known = {own[place]} if place in own else {kept[place] for kept in by_node.values() if place in kept}
        if len(known) != 1:
            why = "the adopted nodes differ in it" if known else "the secrets hold no such value"
            raise KilnError(f"{place.replace(' ', ': ', 1)} is {PLACEHOLDER}, but {why}; give the value itself")
        return str(known.pop())

    return {variable: _walk(variable, spec.settings[variable], reveal) for variable in VARIABLES}


def check(run: Run, problems: Problems) -> None:
    """Name the placeholders that stand for nothing."""
    for spec in run.inventory.members:
        machine = run.machines.get(spec.name)
        try:
            if spec.state != "absent":
                revealed(run, spec, machine.hostname if machine else spec.hostname)
        except KilnError as error:
            problems.add(spec.name, *str(error).split(": ", 1))


def _walk(place: str, value: Any, change: Callable[[str, str], str]) -> Any:
    """The value with every text changed. A list's `name=value` has its place by name, and other items by number."""
    if isinstance(value, Mapping):
        return {key: _walk(f"{place} {key}", item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_item(place, number, item, change) for number, item in enumerate(value)]
    if isinstance(value, bool) or not isinstance(value, str | int):
        return value
    changed = change(place, str(value))
    return value if changed == str(value) else changed


def _item(place: str, number: int, item: Any, change: Callable[[str, str], str]) -> Any:
    if isinstance(item, str) and (pair := re.fullmatch(r"([\w./-]+)=(.*)", item, re.S)):
        return f"{pair[1]}={change(f'{place} {pair[1]}', pair[2])}"
    return _walk(f"{place} {number}", item, change)
