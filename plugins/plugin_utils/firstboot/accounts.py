"""The names that an image has already taken, and that `vm_user` may clash with."""

from __future__ import annotations

import re

from ..inventory.specs import NodeSpec

_EVERYWHERE = ("bin", "daemon", "mail", "nobody", "sshd", "sync")
_DEBIAN = ("backup", "games", "irc", "list", "lp", "man", "news", "proxy", "sys", "uucp", "www-data")
_RED_HAT = ("adm", "ftp", "games", "halt", "lp", "operator", "shutdown")
_BY_IMAGE = {
    "debian|ubuntu|cloudimg": _DEBIAN,
    "rocky|alma|centos|rhel|fedora": _RED_HAT,
    "flatcar": ("adm", "operator"),
}

# Groups without a user of their name, in both Flatcar and Fedora CoreOS.
IGNITION_GROUPS = ("audio", "disk", "kvm", "sudo", "users", "video", "wheel")


def is_system_account(node: NodeSpec) -> bool:
    """Such a user exists already, so it keeps its shell, which refuses logins."""
    image = (node.image.name or node.image.written).rpartition("/")[2].lower()
    return node.user in _EVERYWHERE or any(
        node.user in names for family, names in _BY_IMAGE.items() if re.search(family, image)
    )
