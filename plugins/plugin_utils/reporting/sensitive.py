"""Finds the values that must stay out of a report, in the secrets file and in an inventory that may be invalid."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

import yaml

from ..inventory.problems import Problems
from ..inventory.specs import Document, Inventory
from ..inventory.values import Origin
from ..resolving.reader import HostReader
from ..resolving.resolve import all_variables
from ..state.secrets import Secrets
from .masking import SECRET_NAME, Masker, credentials_in

_SECRET_KEY = re.compile(rf"(?i){SECRET_NAME}|auth$|identity$|environment|(?:^|[_-])key$")
# Whatever a document says may be private. These are its parts that are too long or too odd to be common words.
_SHORTEST_LINE = 12
_ODD_WORD = re.compile(r"(?<![\w+])(?=[\w+]*\d)(?=[\w+]*[A-Za-z])[\w+]{8,}")


def masker_for(hostvars: Mapping[str, Any], inventory: Inventory | None, secrets: Secrets | None) -> Masker:
    names = {variable.name for variable in all_variables()}
    settings: list[Mapping[str, Any]] = [_as_written(host, hostvars[host], names) for host in hostvars]
    public = set(hostvars)
    if inventory:
        # These have read the files that the variables name.
        settings += [inventory.cluster.settings, *(node.settings for node in inventory.nodes.values())]
        settings += [hypervisor.settings for hypervisor in inventory.hypervisors.values()]
        public |= {inventory.cluster.name, *(address for node in inventory.nodes.values() if (address := node.address))}
    if secrets:
        settings.append({"secrets": [secrets.seed, secrets.sections, [(r.seed, r.section) for r in secrets.renewals]]})
    return Masker(set(_secrets_in(settings)) - public, labels=names)


def holds_a_secret(name: str, value: Any) -> bool:
    return any(_secrets_in({name: value}))


def _as_written(host: str, variables: Mapping[str, Any], names: set[str]) -> dict[str, Any]:
    """Kiln's variables, even those that it rejected. The user's own are not evaluated: a lookup may have effects."""
    reader = HostReader(host, variables, Origin(""), Problems())
    chosen = (name for name in reader.layers if name in names or re.fullmatch(r"ansible_\w*pass\w*", name))
    return {key: reader.raw(key) for name in chosen for key in reader.layers[name]}


def _secrets_in(value: Any, *, is_secret: bool = False, is_private: bool = False) -> Iterator[str]:
    if isinstance(value, Document):
        yield from _secrets_in(_parsed(value), is_secret=is_secret, is_private=True)
    elif isinstance(value, Mapping):
        for key, item in value.items():
            is_secrets_data = value.get("kind") == "Secret" and key in ("data", "stringData")
            below = is_secret or is_secrets_data or bool(_SECRET_KEY.search(str(key)))
            yield from _secrets_in(item, is_secret=below, is_private=is_private)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _secrets_in(item, is_secret=is_secret, is_private=is_private)
    elif value is not None and not isinstance(value, bool):
        text = str(value)
        lines = [line.strip() for line in text.splitlines()]
        yield from credentials_in(text)
        if is_secret:
            # cloud-init's `chpasswd` has lines of user:password.
            yield from (*lines, *(line.partition(":")[2].strip() for line in lines))
        elif is_private:
            yield from (*(line for line in lines if len(line) >= _SHORTEST_LINE), *_ODD_WORD.findall(text))


@cache
def _parsed(document: Document) -> Any:
    """Its data, or its text if it is a script."""
    with suppress(yaml.YAMLError):
        data = list(yaml.load_all(document.text, yaml.BaseLoader))
        if all(isinstance(each, dict | list) for each in data):
            return data
    return document.text
