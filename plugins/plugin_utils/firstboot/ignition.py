"""A node's Ignition config, for Flatcar and Fedora CoreOS."""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Sequence
from functools import reduce
from typing import Any

from ...module_utils.errors import KilnError
from ...module_utils.serialise import merge, without_none
from ..inventory.documents import load_mapping
from ..inventory.specs import Document, NodeSpec
from . import butane
from .accounts import IGNITION_GROUPS
from .ignition_schema import SCHEMA, folded
from .login import HOST_KEY, SUDO_RULE, Login
from .network_files import network_files

SUDOERS = "/etc/sudoers.d/kiln"

_OLDEST_VERSION = "3.3.0"
_AUTOLOGIN = "flatcar.autologin"
_NO_REBOOTS = "[Service]\nEnvironment=REBOOT_STRATEGY=off\n"
_PATH_LISTS = ("files", "links", "directories")


def read_layer(document: Document) -> dict[str, Any]:
    """A document as Ignition data. One that has a `variant` is Butane, and is translated."""
    written = load_mapping(document)
    layer: dict[str, Any] = without_none(butane.translate(document) if "variant" in written else written)
    if unknown := sorted(map(str, layer.keys() - SCHEMA.keys())):
        raise KilnError(f"{document.source}: Ignition has no section {unknown[0]}; for Butane, add its `variant`")
    if not all(isinstance(section, dict) for section in layer.values()) or not _version(layer):
        raise KilnError(f"{document.source} is not an Ignition config of version 3; write one like 3.3.0")
    return layer


def read_config(documents: Sequence[Document]) -> dict[str, Any]:
    """The user's layers as one config, of the newest version among them."""
    layers = list(map(read_layer, documents))
    version = max([_OLDEST_VERSION, *map(_version, layers)], key=lambda version: int(version.split(".")[1]))
    config: dict[str, Any] = folded(reduce(merge, [*layers, {"ignition": {"version": version}}], {}))
    return config


def ignition(node: NodeSpec, login: Login) -> str:
    theirs = read_config(node.ignition)
    essentials = _essentials(node, login, theirs)
    config = merge(_without(_preferences(theirs), theirs), _without(theirs, essentials))
    return json.dumps(folded(merge(config, essentials)), separators=(",", ":"), default=str)


def entries(config: dict[str, Any]) -> list[dict[str, Any]]:
    """Its files, links and directories."""
    return [entry for name in _PATH_LISTS for entry in config.get("storage", {}).get(name, ())]


def has_network_files(config: dict[str, Any]) -> bool:
    return any(entry.get("path", "").endswith((".network", ".nmconnection")) for entry in entries(config))


def _without(config: dict[str, Any], winner: dict[str, Any]) -> dict[str, Any]:
    """The config without the paths that `winner` has."""
    taken = {entry.get("path") for entry in entries(winner)}
    storage = config.get("storage", {})
    kept = {name: [e for e in storage[name] if e.get("path") not in taken] for name in _PATH_LISTS if name in storage}
    return {**config, "storage": storage | kept}


def _preferences(theirs: dict[str, Any]) -> dict[str, Any]:
    """Defaults for Flatcar that the user's own config may override. They do nothing on Fedora CoreOS."""
    # Left alone, every node reboots after an update, at about the same time. update.conf beats this setting.
    reboots = _file("/etc/systemd/system/locksmithd.service.d/00-kiln.conf", 0o644, _NO_REBOOTS)
    # Its image for QEMU gives a shell on every console, and VNC is open to all the users of the host.
    decided = _AUTOLOGIN in str(theirs.get("kernelArguments"))
    return {
        "storage": {"files": [reboots]},
        **({} if decided else {"kernelArguments": {"shouldNotExist": [_AUTOLOGIN]}}),
    }


def _essentials(node: NodeSpec, login: Login, theirs: dict[str, Any]) -> dict[str, Any]:
    files = [
        _file("/etc/hostname", 0o644, f"{node.hostname}\n"),
        _file(HOST_KEY, 0o600, login.host_key.private),
        _file(f"{HOST_KEY}.pub", 0o644, f"{login.host_key.public}\n"),
        _file(SUDOERS, 0o440, f"{login.user} {SUDO_RULE}\n"),
    ]
    network = network_files(node.nics, leave_dhcp=has_network_files(theirs))
    files += [_file(path, mode, text) for path, mode, text in network]
    return {"passwd": {"users": [_user(login, theirs.get("passwd", {}))]}, "storage": {"files": files}}


def _user(login: Login, passwd: dict[str, Any]) -> dict[str, Any]:
    user = {"name": login.user, "sshAuthorizedKeys": list(login.keys), "passwordHash": login.password_hash}
    groups = (*IGNITION_GROUPS, *(group.get("name") for group in passwd.get("groups", ())))
    decided = any(other.get("name") == login.user and "primaryGroup" in other for other in passwd.get("users", ()))
    # useradd fails if a group has the user's name, unless it is told to use that one.
    if login.user in groups and not decided:
        user["primaryGroup"] = login.user
    return {key: value for key, value in user.items() if value}


def _file(path: str, mode: int, content: str) -> dict[str, Any]:
    source = f"data:;base64,{base64.b64encode(content.encode()).decode()}"
    return {"path": path, "mode": mode, "overwrite": True, "contents": {"source": source}}


def _version(layer: dict[str, Any]) -> str:
    """In the form that Ignition takes; empty if it is not 3."""
    written = str(layer.get("ignition", {}).get("version") or _OLDEST_VERSION)
    match = re.fullmatch(r"3(?:\.(\d+))?(?:\.\d+)?(-experimental)?", written)
    return f"3.{match[1] or 0}.0{match[2] or ''}" if match else ""
