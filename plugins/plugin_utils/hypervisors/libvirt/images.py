"""Which base image a node needs, and whether the hypervisor has it."""

from __future__ import annotations

import hashlib
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from ....module_utils.errors import KilnError
from ....module_utils.images.catalogue import CATALOGUE, Architecture
from ....module_utils.images.source import file_name, is_url
from ....module_utils.libvirt.base_images import Shelf
from ...inventory.specs import ImageSpec
from .observed import Observed

# Stands for the path of an image that is yet to be staged, followed by the image's name.
STAGED = "staged:"


class Images:
    def __init__(self, observed: Observed, pool: str, owner: str, *, refresh: bool = False) -> None:
        self._refresh = refresh
        self._observed = observed
        self._pool = pool
        self._paths = {volume.name: volume.path for volume in observed.volumes.values() if volume.pool == pool}
        self.shelf = Shelf.of(self._paths, owner)
        self.to_stage: dict[str, dict[str, Any]] = {}  # Items for libvirt_base_image, by name.
        self.needed: set[str] = set()  # The paths that this plan builds on.

    def path_of(self, image: ImageSpec, arch: str) -> str:
        """The base's path, or its stand-in. Staging it becomes part of the plan."""
        path = self._existing(image.volume) if image.volume else self._staged(image, arch)
        self.needed.add(path)
        return path

    def _existing(self, wanted: str) -> str:
        for volume in self._observed.volumes.values():
            if wanted in (volume.path, f"{volume.pool}/{volume.name}") or (self._pool, wanted) == (
                volume.pool,
                volume.name,
            ):
                return volume.path
        raise KilnError(f"the hypervisor has no volume {wanted}; write it as POOL/NAME or as its path")

    def stands_for(self, name: str, image: ImageSpec, arch: str) -> bool:
        """Whether a staged image of this name is the one that a new disk would get."""
        with suppress(KilnError):
            return not image.volume and self._locate(image, arch)[0] == name
        return False

    def _staged(self, image: ImageSpec, arch: str) -> str:
        name, source, checksum = self._locate(image, arch)
        refresh = self._refresh and is_url(source)
        if name in self.shelf.ready and not refresh:
            return self._paths[str(self.shelf.ready[name])]
        item = {"name": name, "pool": self._pool, "src": source, "checksum": checksum, "refresh": refresh or None}
        self.to_stage[name] = item
        return STAGED + name

    def _locate(self, image: ImageSpec, arch: str) -> tuple[str, str, str | None]:
        source, checksum = image.url or image.iso or "", image.checksum
        if image.name:
            if image.name not in CATALOGUE:
                raise KilnError(f"{image.name} needs its cluster_distribution to be staged; set that back")
            source, listed = CATALOGUE[image.name].locate(cast(Architecture, arch))
            checksum = checksum or listed
        name = _name(image, source, arch)
        return name if is_url(source) else self._name_for_file(name, Path(source)), source, checksum

    def _name_for_file(self, name: str, file: Path) -> str:
        """A file that was rebuilt in place is a new image. One that is gone need not be read again."""
        if file.is_file():
            status = file.stat()
            return f"{name}-{_digest(status.st_size, status.st_mtime_ns)}"
        for staged in self.shelf.ready:
            if staged.startswith(name):
                return staged
        raise KilnError(f"there is no file {file} on the controller; correct the path")


def _name(image: ImageSpec, source: str, arch: str) -> str:
    label = re.sub(r"[^A-Za-z0-9]+", "-", image.name or file_name(source))[:40]
    identity = (image.name, arch) if image.name else (source if is_url(source) else image.written,)
    return f"{label}-{_digest(*identity, image.checksum)}"


def _digest(*parts: object) -> str:
    return hashlib.sha256(" ".join(map(str, parts)).encode()).hexdigest()[:10]
