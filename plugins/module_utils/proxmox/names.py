"""The names of Kiln's files on a storage. A file has no description, so its name is its mark."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Mapping
from fnmatch import fnmatchcase

from ..images.source import file_name, is_url

NAME_FORMAT = 1


def prefix(owner: str) -> str:
    return f"kiln{NAME_FORMAT}-{digest(owner, 10)}-"


def digest(text: str, length: int) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:length]


def base_name(volume: str) -> str:
    return volume.rpartition("/")[2]


def is_owned(volume: str, owner: str) -> bool:
    return base_name(volume).startswith(prefix(owner))


def seed_stem(owner: str, vmid: int, generation: int) -> str:
    return f"{prefix(owner)}seed-{vmid}-{generation}"


def seed_generation(volume: str, owner: str, vmid: int) -> int | None:
    """The generation that a file is a seed of, or None if it is no seed of this VM."""
    match = re.match(rf"{prefix(owner)}seed-{vmid}-(\d+)-", base_name(volume))
    return int(match[1]) if match else None


def image_label(source: str) -> str:
    return slug(re.sub(r"(\.(qcow2|raw|img|iso|gz|bz2|xz|zst))+$", "", file_name(source)))


def slug(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.]+", "-", text)[:60]


def image_stem(owner: str, name: str, source: str, checksum: str | None) -> str:
    """The part of a staged image's name that is known without fetching it. The content's digest follows."""
    edition = ""
    if not is_url(source) and os.path.exists(source):
        # A file that is rebuilt in place is another image.
        status = os.stat(source)
        edition = f"{status.st_size} {status.st_mtime_ns}"
    return f"{prefix(owner)}{slug(name)}-{digest(f'{source} {checksum} {edition}', 8)}"


def newest(pattern: str, files: Mapping[str, int]) -> str | None:
    """The latest of `files` (creation times by volume) that a volume id with wildcards matches."""
    return max((volume for volume in files if fnmatchcase(volume, pattern)), key=files.__getitem__, default=None)
