"""VM options that users give by their names in Proxmox."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from ..errors import KilnError
from . import properties

_NOT_PASSED_THROUGH = {
    r"args|hookscript|arch|affinity|hugepages|lock|skiplock": "only the login root@pam may set it, and no token",
    r"(efidisk|tpmstate|unused|net)\d+": "it would be replaced on every run; describe disks and NICs as such",
    r"name|description|tags|pool|vmid|node": "it has a setting of its own",
    r"archive|cdrom|delete|digest|force|revert|start|storage|template": "it is an instruction, not a setting",
}


def check_options(options: Mapping[str, Any]) -> dict[str, str]:
    """Options to pass through, in the form that Proxmox reads back."""
    checked = {}
    for key, value in options.items():
        for pattern, reason in _NOT_PASSED_THROUGH.items():
            if re.fullmatch(pattern, key):
                raise KilnError(f"the option {key} cannot be passed through: {reason}")
        if isinstance(value, list):
            value = ("\n" if key == "sshkeys" else ",").join(map(str, value))
        text = properties.join(None, value) if isinstance(value, Mapping) else properties.as_text(value)
        if properties.DRIVE_KEY.fullmatch(key) and re.match(r"[^,/]+:([\d.]+|cloudinit)(,|$)", text):
            raise KilnError(f"the option {key} would allocate a new disk on every run; describe it as a disk")
        if value is not None:
            checked[key] = quote(text, safe="") if key == "sshkeys" and " " in text else text
    return checked
