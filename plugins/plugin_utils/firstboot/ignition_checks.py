"""Finds what in an Ignition config would have no effect, or would keep Kiln out."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ...module_utils.errors import KilnError
from ..inventory.specs import NodeSpec
from .doubt import Doubt, Weight, refuses_logins
from .ignition import SUDOERS, entries, has_network_files, read_config, read_layer
from .ignition_schema import ignored_keys
from .login import HOST_KEY
from .network_files import is_plain_dhcp

_KILNS_FILES = {
    "/etc/hostname": "set vm_hostname instead",
    HOST_KEY: "Kiln pins its own host key, so use another type",
    f"{HOST_KEY}.pub": "Kiln pins its own host key, so use another type",
    SUDOERS: "choose another name",
}
# JSON has no octal numbers.
_MEANT_AS_OCTAL = (400, 440, 444, 500, 550, 555, 600, 640, 644, 660, 664, 700, 750, 755, 770, 775, 777)


def ignition_doubts(node: NodeSpec) -> Iterator[Doubt]:
    """Raises KilnError for what cannot be used at all."""
    for document in node.ignition:
        yield from map(Doubt, ignored_keys(read_layer(document), document.source))
    config = read_config(node.ignition)
    if config.get("ignition", {}).get("config", {}).get("replace", {}).get("source"):
        yield Doubt(
            "ignition.config.replace discards Kiln's login and addresses; use ignition.config.merge", Weight.LOCKS_OUT
        )
    arguments = config.get("kernelArguments", {})
    if both := [word for word in arguments.get("shouldExist", ()) if word in arguments.get("shouldNotExist", ())]:
        raise KilnError(f"the kernel argument {both[0]} is in both shouldExist and shouldNotExist; keep one")
    yield from _of_files(config, node)
    yield from _of_login(config, node)


def _of_files(config: dict[str, Any], node: NodeSpec) -> Iterator[Doubt]:
    paths = set()
    for entry in entries(config):
        path = entry.get("path", "/")
        if not path.startswith("/"):
            raise KilnError(f"Ignition refuses the relative path {path}; start it with /")
        if path in paths:
            raise KilnError(f"{path} is more than one of a file, a link and a directory; keep one")
        paths.add(path)
        if path in _KILNS_FILES:
            yield Doubt(f"its {path} gives way to Kiln's; {_KILNS_FILES[path]}")
        if (mode := entry.get("mode")) in _MEANT_AS_OCTAL:
            yield Doubt(f"the mode {mode} of {path} is decimal; write {int(str(mode), 8)}, or 0{mode} in YAML")
    if has_network_files(config) and not all(map(is_plain_dhcp, node.nics)):
        advice = "to configure a NIC yourself, give it no addresses or DNS servers in the inventory"
        yield Doubt(f"it has network files, and only one file counts for a NIC, which may be Kiln's; {advice}")


def _of_login(config: dict[str, Any], node: NodeSpec) -> Iterator[Doubt]:
    users = config.get("passwd", {}).get("users", ())
    user: dict[str, Any] = next((user for user in users if user.get("name") == node.user), {})
    advice = "remove that, or give Kiln another login with vm_user"
    if user.get("shouldExist") is False:
        yield Doubt(f"`shouldExist` deletes {node.user}; {advice}", Weight.LOCKS_OUT)
    if refuses_logins(user.get("shell")):
        yield Doubt(f"the `shell` of {node.user} refuses logins; {advice}", Weight.LOCKS_OUT)
    if user.get("passwordHash") and node.password_hash:
        yield Doubt(f"its password for {node.user} gives way to vm_password_hash; keep one of them")
    units = {unit.get("name"): unit for unit in config.get("systemd", {}).get("units", ())}
    masked = [name for name in ("sshd.service", "sshd.socket") if units.get(name, {}).get("mask")]
    if len(masked) == 2:
        yield Doubt("it masks sshd, through which Kiln logs in; unmask it, or set vm_boot_timeout: 0", Weight.LOCKS_OUT)
