"""A node's Ignition config, for Flatcar and Fedora CoreOS."""

from __future__ import annotations

import base64
import json
import re
import shutil
import subprocess
from collections.abc import Iterable, Sequence
from functools import cache, reduce
from typing import Any

from ...module_utils.errors import KilnError
from ...module_utils.serialise import merge
from ..inventory.documents import load_mapping
from ..inventory.specs import Document, NodeSpec
from .login import Login
from .network_files import network_files

_OLDEST_VERSION = (3, 3, 0)
_AUTOLOGIN = "flatcar.autologin"
_NO_REBOOTS = "[Service]\nEnvironment=REBOOT_STRATEGY=off\n"
_SECTIONS = {"ignition", "kernelArguments", "passwd", "storage", "systemd"}
# Ignition refuses two entries with one key in these lists.
_KEYED_LISTS = (("storage", "files", "path"), ("storage", "links", "path"), ("storage", "directories", "path"),
                ("systemd", "units", "name"), ("passwd", "users", "name"), ("passwd", "groups", "name"))  # fmt: skip


def read_layers(documents: Sequence[Document]) -> list[dict[str, Any]]:
    """Each layer as Ignition data. One that has a `variant` is Butane, and is translated."""
    layers = []
    for document in documents:
        layer = load_mapping(document)
        layer = json.loads(_butane(document)) if "variant" in layer else layer
        if unknown := sorted(map(str, layer.keys() - _SECTIONS)):
            raise KilnError(f"{document.source}: Ignition has no section {unknown[0]}; for Butane, add its `variant`")
        if not all(isinstance(section, dict) for section in layer.values()) or _version(layer)[:1] != (3,):
            raise KilnError(f"{document.source} is not an Ignition config of version 3; write one like 3.3.0")
        layers.append(layer)
    return layers


def ignition(node: NodeSpec, login: Login) -> str:
    layers = read_layers(node.ignition)
    version = ".".join(map(str, max([_OLDEST_VERSION, *map(_version, layers)])))
    theirs: dict[str, Any] = reduce(merge, layers, {})
    essentials = {"ignition": {"version": version}, **_essentials(node, login)}
    config: dict[str, Any] = merge(merge(_preferences(theirs), theirs), essentials)
    for section, name, key in _KEYED_LISTS:
        if name in config.get(section, ()):
            config[section] = {**config[section], name: _folded(config[section][name], key)}
    return json.dumps(config, separators=(",", ":"), default=str)


def _preferences(theirs: dict[str, Any]) -> dict[str, Any]:
    """Defaults for Flatcar that the user's own config may override. They do nothing on Fedora CoreOS."""
    # Left alone, every node reboots after an update, at about the same time. update.conf beats this setting.
    reboots = _file("/etc/systemd/system/locksmithd.service.d/00-kiln.conf", 0o644, _NO_REBOOTS)
    # Its image for QEMU gives a shell on every console, and VNC is open to all the users of the host.
    mentioned = (word for words in theirs.get("kernelArguments", {}).values() for word in words or ())
    decided = any(str(word).startswith(_AUTOLOGIN) for word in mentioned)
    return {
        "storage": {"files": [reboots]},
        **({} if decided else {"kernelArguments": {"shouldNotExist": [_AUTOLOGIN]}}),
    }


def _essentials(node: NodeSpec, login: Login) -> dict[str, Any]:
    password = {"passwordHash": login.password_hash} if login.password_hash else {}
    files = [
        _file("/etc/hostname", 0o644, f"{node.hostname}\n"),
        _file("/etc/ssh/ssh_host_ed25519_key", 0o600, login.host_key.private),
        _file("/etc/ssh/ssh_host_ed25519_key.pub", 0o644, f"{login.host_key.public}\n"),
        _file("/etc/sudoers.d/kiln", 0o440, f"{login.user} ALL=(ALL) NOPASSWD:ALL\n"),
    ]
    files += [_file(path, mode, text) for path, mode, text in network_files(node.nics)]
    user = {"name": login.user, "sshAuthorizedKeys": list(login.keys), **password}
    return {"passwd": {"users": [user]}, "storage": {"files": files}}


def _file(path: str, mode: int, content: str) -> dict[str, Any]:
    source = f"data:;base64,{base64.b64encode(content.encode()).decode()}"
    return {"path": path, "mode": mode, "overwrite": True, "contents": {"source": source}}


def _folded(entries: Iterable[dict[str, Any]], key: str) -> list[dict[str, Any]]:
    """One entry per key. A later file replaces an earlier one; users and units merge."""
    folded: dict[Any, dict[str, Any]] = {}
    for entry in entries:
        folded[entry.get(key)] = entry if key == "path" else merge(folded.get(entry.get(key), {}), entry)
    return list(folded.values())


def _version(layer: dict[str, Any]) -> tuple[int, ...]:
    written = layer.get("ignition", {}).get("version")
    return tuple(int(part) for part in str(written).split(".") if part.isdigit()) if written else _OLDEST_VERSION


@cache
def _butane(document: Document) -> str:
    if not shutil.which("butane"):
        raise KilnError(f"{document.source} is Butane; install the butane program, or give the Ignition that it makes")
    command = ["butane", "--strict"]
    done = subprocess.run(command, input=document.text, capture_output=True, text=True, timeout=60, check=False)
    if done.returncode:
        raise KilnError(f"butane refuses {document.source}: {_without_excerpts(done.stderr)}")
    return done.stdout


def _without_excerpts(report: str) -> str:
    """Butane's complaints on one line, without the lines and values that it quotes, which may hold a secret."""
    report = re.sub(r"(?m)^ *(\d+ \|.*|\|[ ^]*)", "", report)
    report = re.sub(r"--> <stdin>:(\d+):\d+", r"line \1:", report)
    return " ".join(re.sub(r"`[^`]*`", "(hidden)", report).split())
