"""Staging an image on a storage: by the node where Proxmox can do that, else through the controller."""

from __future__ import annotations

import io
import re
from dataclasses import dataclass
from typing import Any

from ..changes import Change, creation, deletion
from ..errors import KilnError
from ..frame import ResourcePlan
from ..images.checksums import resolve_checksum
from ..images.fetch import fetch_image
from ..images.source import file_name, is_url, printable
from . import files, names, tasks
from .api import Api, ProxmoxError
from .directory import Directory, list_files
from .names import Listing

IMAGE_OPTIONS: dict[str, dict[str, Any]] = {
    **{name: {"type": "str"} for name in ("name", "source", "checksum", "storage", "on_node")},
    "state": {"type": "str", "choices": ["present", "absent"]},
    "content": {"type": "str", "choices": ["import", "iso"]},
    "download": {"type": "str", "choices": ["auto", "node", "controller"]},
    "refresh": {"type": "bool"},
}

# Proxmox believes the extension, and unpacks only ISOs. Vendors' `.img` and `.raw` files may be anything.
_NODE_CAN_FETCH = {
    "import": re.compile(r".*\.(?P<extension>qcow2)(?P<compression>)"),
    "iso": re.compile(r".*\.(?P<extension>iso)(\.(?P<compression>gz|bz2|zst))?"),
}
_DIGEST_LENGTH = 12


@dataclass(frozen=True)
class Image:
    name: str
    source: str
    checksum: str | None
    content: str  # `import` or `iso`.
    storage: str

    def stem(self, owner: str) -> str:
        return f"{self.storage}:{self.content}/{names.image_stem(owner, self.name, self.source, self.checksum)}"

    def pattern(self, owner: str) -> str:
        """Matches its volume, whatever the content turns out to be."""
        return f"{self.stem(owner)}-*"


def staging(image: Image, owner: str, present: Listing, *, refresh: bool = False) -> list[Change]:
    if present.newest(image.pattern(owner)):
        return [Change(f"image {image.name}", "as staged", printable(image.source))] if refresh else []
    return [creation(f"image {image.name}", f"{printable(image.source)} on {image.storage}")]


class Stager:
    def __init__(self, directory: Directory, node: str, owner: str) -> None:
        directory.require_node(node)
        tasks.settle(directory.api, [node], {"download"})
        self._directory = directory
        self._api: Api = directory.api
        self._node = node
        self._owner = owner

    def plan(self, item: dict[str, Any]) -> ResourcePlan:
        storage = item["storage"] or "local"
        present = self._directory.files(self._node, storage)
        if item["state"] == "absent":
            return self._plan_removal(item["name"], present)
        if not item["source"]:
            raise KilnError("give its source: a URL or a path")
        image = Image(item["name"], item["source"], item["checksum"], item["content"] or "import", storage)
        pattern = image.pattern(self._owner)
        changes = staging(image, self._owner, present, refresh=bool(item["refresh"]))
        step = ResourcePlan(changes, values={"volume": present.newest(pattern) or pattern})

        def stage() -> None:
            listing = list_files(self._api, self._node, image.storage)
            staged = listing.newest(pattern)
            if staged and item["refresh"]:
                # Only its checksum tells the node's download from the one before.
                staged = self._stage(image, item["download"] or ("auto" if image.checksum else "controller"), listing)
                for former in self._unneeded([each for each in listing.matching(pattern) if each != staged]):
                    files.delete(self._api, self._node, former)
            step.values["volume"] = staged or self._stage(image, item["download"] or "auto", listing)

        step.apply = lambda: tasks.persist(stage, self._settle)
        return step

    def _settle(self) -> None:
        tasks.settle(self._api, self._directory.online, {"download", "imgcopy", "imgdel"})

    def _plan_removal(self, name: str, present: Listing) -> ResourcePlan:
        staged = re.compile(rf"{names.prefix(self._owner)}{re.escape(names.slug(name))}-[0-9a-f]{{8}}-\w+\.\w+")
        alike = {*present.named(name), *present.named(f"{names.prefix(self._owner)}{names.slug(name)}-")}
        ours = [volume for volume in sorted(alike) if names.is_owned(volume, self._owner)]
        named = [
            volume for volume in ours if names.base_name(volume) == name or staged.fullmatch(names.base_name(volume))
        ]
        doomed = self._unneeded(named)
        kept = [volume for volume in named if volume not in doomed]

        def remove() -> None:
            for volume in doomed:
                files.delete(self._api, self._node, volume)

        return ResourcePlan(
            [deletion(volume) for volume in doomed], lambda: tasks.persist(remove, self._settle), {"kept": kept}
        )

    def _unneeded(self, volumes: list[str]) -> list[str]:
        """A disk is a copy of its image, but a VM cannot start without its ISOs and snippets."""
        needed = self._directory.needed_files([each for each in volumes if ":import/" not in each], self._owner)
        if needed and not self._directory.is_shared(self._node, volumes[0].partition(":")[0]):
            needed &= self._directory.files_attached_on(self._node)
        return [volume for volume in volumes if volume not in needed]

    def _stage(self, image: Image, download: str, present: Listing) -> str:
        # A node writes the URL into its task log, so one with a password or a signature stays on the controller.
        is_public = is_url(image.source) and printable(image.source) == image.source
        by_node = is_public and _NODE_CAN_FETCH[image.content].fullmatch(file_name(image.source))
        if download == "node" and not by_node:
            raise KilnError("a node fetches only the plain URL of a .qcow2 or an .iso; set download to auto")
        if not by_node or download == "controller":
            return self._upload(image, present)
        try:
            metadata = self._api.get(f"nodes/{self._node}/query-url-metadata", url=image.source)
        except ProxmoxError:
            # The node lacks the route, or the token the privilege. The controller says best if it is the URL.
            if download == "node":
                raise
            return self._upload(image, present)
        if "html" in metadata.get("mimetype", ""):
            raise KilnError(f"{image.source} is an HTML page, not an image. Check the URL.")
        return self._download(image, by_node["extension"], by_node["compression"] or None, present)

    def _download(self, image: Image, extension: str, compression: str | None, present: Listing) -> str:
        digest = resolve_checksum(image.checksum, file_name(image.source)) if image.checksum else None
        volume = f"{image.stem(self._owner)}-{digest.value[:_DIGEST_LENGTH] if digest else 'unverified'}.{extension}"
        parameters = {
            "url": image.source,
            "content": image.content,
            "filename": names.base_name(volume),
            "compression": compression,
            "checksum": digest and digest.value,
            "checksum-algorithm": digest and digest.algorithm,
        }
        if volume not in present:
            tasks.run(self._api, "POST", f"nodes/{self._node}/storage/{image.storage}/download-url", parameters)
        return volume

    def _upload(self, image: Image, present: Listing) -> str:
        with fetch_image(image.source, image.checksum) as fetched:
            if (fetched.format == "iso") != (image.content == "iso"):
                expected = "an ISO" if image.content == "iso" else "a disk image"
                raise KilnError(f"{printable(image.source)} is in {fetched.format} format, but was given as {expected}")
            volume = f"{image.stem(self._owner)}-{fetched.digest[:_DIGEST_LENGTH]}.{fetched.format}"
            if volume not in present:
                with io.FileIO(fetched.path) as content:
                    files.upload(self._api, self._node, volume, content)
        return volume
