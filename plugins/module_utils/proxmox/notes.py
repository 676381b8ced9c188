"""A VM's description: the user's text, then Kiln's mark in a comment that the web interface hides."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from ..marks import ADOPTED, Mark

MAX_LENGTH = 8192
OWN_KEY = "proxmox"  # In the mark's details.

_COMMENT = re.compile(r"\s*^<!-- kiln (?P<mark>\{.*\}) -->$", re.MULTILINE)


@dataclass(frozen=True)
class Managed:
    """Which parts of a VM are Kiln's. All else was added by someone, and stays."""

    root: str = "scsi0"
    generation: int = 0
    source: str = ""  # The image or installer that the root disk came from.
    seeded: bool = False
    protected_by_template: bool = False  # What guards a template is not meant for its clones.
    described: bool = False  # The text above the mark was given, not written by hand.
    disks: dict[str, dict[str, Any]] = field(default_factory=dict)  # The storage and size asked for, by name.
    inherited: list[str] = field(default_factory=list)  # The slots of a template's other disks.
    nics: dict[str, str] = field(default_factory=dict)  # Slots by name.
    devices: dict[str, str] = field(default_factory=dict)
    tags: list[str] = field(default_factory=list)
    options: list[str] = field(default_factory=list)
    displaced: dict[str, str] = field(default_factory=dict)  # What some of those options were before, as in a template.
    tuned: dict[str, list[str]] = field(default_factory=dict)  # The keys of `tuning` that were given, by slot.
    adopted: bool = False  # Someone else made the VM.
    foreign: bool = False  # And its root disk, so the way in which it boots and is first configured is theirs too.
    taken: dict[str, dict[str, str]] = field(default_factory=dict)  # The slot and volume of disks without our serial.

    @classmethod
    def of(cls, mark: Mark | None) -> Managed:
        stored = mark.details.get(OWN_KEY, {}) if mark else {}
        return cls(**{each.name: stored[each.name] for each in fields(cls) if each.name in stored})


def read(description: str, owner: str | None = None) -> tuple[str, Mark | None]:
    """The user's text, and the mark."""
    comments = list(_COMMENT.finditer(description))
    if not comments:
        return tidy(description), None
    last = comments[-1]
    return tidy(description[: last.start()] + description[last.end() :]), Mark.loads(last["mark"], owner)


def subject(description: str) -> str | None:
    """The VMID that the mark was made for, whichever Kiln wrote it."""
    try:
        return str(json.loads(_COMMENT.findall(description)[-1])["subject"])
    except (IndexError, KeyError, ValueError):
        return None


def write(text: str, mark: Mark) -> str:
    # An escaped `>` cannot end the comment early.
    document = mark.dumps().replace(">", "\\u003e")
    return f"{tidy(text)}\n\n<!-- kiln {document} -->".lstrip()


def tidy(text: str) -> str:
    """The text as Proxmox returns it."""
    return "\n".join(line.rstrip() for line in text.strip().splitlines())


def marked(owner: str, vmid: int, details: Mapping[str, Any], managed: Managed) -> Mark:
    # These are left out while empty, so that a mark from before them is still current.
    later = ("displaced", "tuned", "adopted", "foreign", "taken")
    own = {key: value for key, value in asdict(managed).items() if value or key not in later}
    return Mark(owner, str(vmid), {**details, **({ADOPTED: True} if managed.adopted else {}), OWN_KEY: own})
