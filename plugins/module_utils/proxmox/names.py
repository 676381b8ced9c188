"""The names of Kiln's files on a storage. A file has no description, so its name is its mark."""

from __future__ import annotations

import hashlib
import os
import re
import sys
from bisect import bisect_left
from fnmatch import fnmatchcase
from functools import cached_property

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


def _seeds_start(owner: str, vmid: int) -> str:
    return f"{prefix(owner)}seed-{vmid}-"


def seed_stem(owner: str, vmid: int, generation: int) -> str:
    return f"{_seeds_start(owner, vmid)}{generation}"


def seed_generation(volume: str, owner: str, vmid: int) -> int | None:
    """The generation that a file is a seed of, or None if it is no seed of this VM."""
    # The pattern is the same for every VM, since Python keeps only so many compiled.
    before, found, rest = base_name(volume).partition(_seeds_start(owner, vmid))
    match = re.match(r"(\d+)-", rest) if found and not before else None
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


class Listing(dict[str, int]):
    """The creation times of files, by volume id. It is indexed when first searched, and must not change after that."""

    @cached_property
    def _by_name(self) -> list[tuple[str, str]]:
        return sorted((base_name(volume), volume) for volume in self)

    def named(self, start: str) -> list[str]:
        """The volumes whose file names start like this."""
        first, end = (bisect_left(self._by_name, (name, "")) for name in (start, start + chr(sys.maxunicode)))
        return [volume for _, volume in self._by_name[first:end]]

    def seeds(self, owner: str, vmid: int) -> dict[str, int]:
        """The generation of each of a VM's seed files."""
        found = {volume: seed_generation(volume, owner, vmid) for volume in self.named(_seeds_start(owner, vmid))}
        return {volume: generation for volume, generation in found.items() if generation is not None}

    def matching(self, pattern: str) -> list[str]:
        """Those that a volume id with wildcards matches."""
        alike = self.named(re.split(r"[*?[]", base_name(pattern))[0])
        return [volume for volume in alike if fnmatchcase(volume, pattern)]

    def newest(self, pattern: str) -> str | None:
        return max(self.matching(pattern), key=self.__getitem__, default=None)
