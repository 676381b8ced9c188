"""What the new inventory takes over from the one that `discover` was given: Kiln's variables, as they are written."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ansible.parsing.vault import EncryptedString

from ..output import plain
from ..reporting.sensitive import holds_a_secret
from ..resolving.reader import LAYER
from ..resolving.resolve import all_variables

_CONNECTION = re.compile(r"ansible_(ssh_\w+|become\w*|connection|host|host_key_checking|port|user|private_key_file)")
_OF_ONE_HOST = ("ansible_connection", "ansible_host", "ansible_python_interpreter")
_FOR_DISCOVERY = ("cluster_discover", "cluster_discover_dir", "cluster_groups")
_DOCUMENTS = ("vm_user_data", "vm_ignition")  # Any part of one may be a secret.
_PATH = re.compile(r"[\w./~-]{1,200}")
_TEMPLATE = re.compile(r"{{[^'\"]*}}|{{ *lookup\(.*\) *}}")


class Written(str):
    """Text of the user's, whose braces are meant as a template."""


def copied(variables: Mapping[str, Any], folder: Path, *, of_host: bool) -> tuple[dict[str, Any], list[str]]:
    """Those that can be copied, and the names of the secret ones. `variables` are not templated."""
    names = {variable.name for variable in all_variables()} - set(_FOR_DISCOVERY)
    taken, secret = {}, []
    for key in map(str, variables):
        is_known = key.partition(LAYER)[0] in names or _CONNECTION.fullmatch(key) or key in _OF_ONE_HOST
        if not is_known or (key in _OF_ONE_HOST and not of_host):
            continue
        if _is_vaulted(variables[key]) or _is_secret(key, plain(variables[key])):
            secret.append(key)
        else:
            taken[key] = _moved(plain(variables[key]), folder)
    return taken, secret


def _is_vaulted(value: Any) -> bool:
    inner = value.values() if isinstance(value, Mapping) else value if isinstance(value, list) else ()
    return isinstance(value, EncryptedString) or any(map(_is_vaulted, inner))


def _is_secret(key: str, value: Any) -> bool:
    """A path to a secret is none, nor is a template that only says where it is."""
    only_points = key.endswith(("_file", "_checking")) or (isinstance(value, str) and _TEMPLATE.fullmatch(value))
    is_document = key.partition(LAYER)[0] in _DOCUMENTS and not _PATH.fullmatch(str(value))
    return not only_points and (is_document or holds_a_secret(key, value))


def _moved(value: Any, folder: Path) -> Any:
    """A path that counted from the old inventory's folder would not from the new one's."""
    if isinstance(value, Mapping):
        return {key: _moved(item, folder) for key, item in value.items()}
    if isinstance(value, list):
        return [_moved(item, folder) for item in value]
    if not isinstance(value, str):
        return value
    is_file = _PATH.fullmatch(value) and (folder / value).is_file()
    return Written(folder / value if is_file else value)
