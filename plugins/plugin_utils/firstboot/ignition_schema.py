"""The shape of an Ignition config of version 3, and the rule by which two of them merge."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ...module_utils.errors import KilnError
from ...module_utils.serialise import merge
from ..inventory.problems import suggest

_RESOURCE = {
    "source": str,
    "compression": str,
    "httpHeaders": [{"name": str, "value": str}],
    "verification": {"hash": str},
}
_OWNER = {"id": int, "name": str}
_NODE = {"path": str, "overwrite": bool, "user": _OWNER, "group": _OWNER}
_ACCOUNT = {"name": str, "passwordHash": str, "shouldExist": bool, "system": bool}
# fmt: off
# A bare `dict` is not looked into.
SCHEMA: dict[str, Any] = {
    "ignition": {"version": object, "config": {"merge": [_RESOURCE], "replace": _RESOURCE},
                 "proxy": {"httpProxy": str, "httpsProxy": str, "noProxy": [str]},
                 "security": {"tls": {"certificateAuthorities": [_RESOURCE]}},
                 "timeouts": {"httpResponseHeaders": int, "httpTotal": int}},
    "kernelArguments": {"shouldExist": [str], "shouldNotExist": [str]},
    "passwd": {
        "groups": [{**_ACCOUNT, "gid": int}],
        "users": [{**_ACCOUNT, "uid": int, "gecos": str, "homeDir": str, "shell": str, "primaryGroup": str,
                   "groups": [str], "sshAuthorizedKeys": [str], "noCreateHome": bool, "noLogInit": bool,
                   "noUserGroup": bool}],
    },
    "storage": {
        "files": [{**_NODE, "mode": int, "contents": _RESOURCE, "append": [_RESOURCE]}],
        "directories": [{**_NODE, "mode": int}],
        "links": [{**_NODE, "target": str, "hard": bool}],
        "disks": [{"device": str, "wipeTable": bool, "partitions": [
            {"number": int, "label": str, "guid": str, "typeGuid": str, "sizeMiB": int, "startMiB": int,
             "resize": bool, "shouldExist": bool, "wipePartitionEntry": bool}]}],
        "filesystems": [{"device": str, "format": str, "label": str, "path": str, "uuid": str, "options": [str],
                         "mountOptions": [str], "wipeFilesystem": bool}],
        "raid": [{"name": str, "level": str, "devices": [str], "spares": int, "options": [str]}],
        "luks": [{"name": str, "device": str, "label": str, "uuid": str, "keyFile": _RESOURCE, "clevis": dict,
                  "cex": dict, "discard": bool, "options": [str], "openOptions": [str], "wipeVolume": bool}],
    },
    "systemd": {"units": [{"name": str, "contents": str, "enabled": bool, "mask": bool,
                           "dropins": [{"name": str, "contents": str}]}]},
}
# Ignition refuses two entries of a list that agree in this.
_IDENTITIES = {"files": "path", "directories": "path", "links": "path", "disks": "device", "filesystems": "device",
               **dict.fromkeys(("users", "groups", "units", "dropins", "raid", "luks", "httpHeaders"), "name")}
# fmt: on
_MAY_REPEAT = ("append", "options", "mountOptions", "openOptions")
_BUTANES = ("inline", "local", "trees")
_TYPE_NAMES = {str: "text", int: "a whole number", bool: "true or false", dict: "a map", list: "a list"}


def ignored_keys(value: Any, source: str, schema: Any = SCHEMA, path: str = "") -> Iterator[str]:
    """A message for each key that Ignition would skip. Raises KilnError for what would stop the boot."""
    kind: Any = schema if isinstance(schema, type) else type(schema)
    if not isinstance(value, kind) or (kind is int and isinstance(value, bool)):
        raise KilnError(f"{path} in {source} must be {_TYPE_NAMES[kind]}")
    if isinstance(schema, list):
        for index, entry in enumerate(value):
            yield from ignored_keys(entry, source, schema[0], f"{path}[{index}]")
            identity = _IDENTITIES.get(path.rpartition(".")[2], "")
            if identity and isinstance(entry, dict) and identity not in map(str.lower, map(str, entry)):
                raise KilnError(f"{path}[{index}] in {source} has no {identity}; add one")
    elif isinstance(schema, dict):
        known = {key.lower(): inner for key, inner in schema.items()}  # Ignition does not mind the case.
        for key, entry in value.items():
            inner = f"{path}.{key}".removeprefix(".")
            if str(key).lower() in known:
                yield from ignored_keys(entry, source, known[str(key).lower()], inner)
            else:
                is_butane = key in _BUTANES or "_" in str(key)
                advice = "for Butane, add its `variant` and `version`" if is_butane else suggest(str(key), schema)
                yield f"Ignition ignores {inner} in {source}; {advice}"


def folded(value: Any, name: str = "") -> Any:
    """With one entry for each path or name, at any depth. Later values win, and lists append."""
    if isinstance(value, dict):
        return {key: folded(inner, key) for key, inner in value.items()}
    if not isinstance(value, list) or name in _MAY_REPEAT:
        return value
    entries: dict[str, Any] = {}
    for entry in value:
        key = repr(_identity(entry, name))
        # New contents make a new file: the old compression or checksum would not fit them.
        is_new = key not in entries or (name == "files" and "contents" in entry)
        entries[key] = entry if is_new else merge(entries[key], entry)
    return [folded(entry) for entry in entries.values()]


def _identity(entry: Any, name: str) -> Any:
    if not isinstance(entry, dict):
        return entry
    if name == "partitions":
        return entry.get("number") or entry.get("label") or id(entry)
    return entry.get(_IDENTITIES.get(name, "source"), entry)
