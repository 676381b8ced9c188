"""Putting files on a storage, and taking them off."""

from __future__ import annotations

import hashlib
import io
from typing import BinaryIO

from . import names, tasks
from .api import Api


class _Named(io.BufferedReader):
    """proxmoxer gives an upload the name of its file object."""

    def __init__(self, raw: io.RawIOBase | io.BytesIO, name: str) -> None:
        super().__init__(raw)
        self._name = name

    @property
    def name(self) -> str:
        return self._name


def upload(api: Api, node: str, volume: str, content: io.FileIO | io.BytesIO) -> None:
    """Store `content` as a volume such as `local:iso/a.iso`. The node checks that it arrived whole."""
    storage, _, path = volume.partition(":")
    checksum = _sha256(content)
    content.seek(0)
    # Proxmox drops the parts that do not come in this order.
    parts = {
        "content": path.partition("/")[0],
        "checksum-algorithm": "sha256",
        "checksum": checksum,
        "filename": _Named(content, names.base_name(volume)),
    }
    tasks.run(api, "POST", f"nodes/{node}/storage/{storage}/upload", parts)


def delete(api: Api, node: str, volume: str) -> None:
    tasks.run(api, "DELETE", f"nodes/{node}/storage/{volume.partition(':')[0]}/content/{volume}")


def snippets_folders(api: Api) -> dict[str, str]:
    """Where each storage that takes snippets keeps them, on every node."""
    folders = {}
    for storage in api.get("storage"):
        if "path" in storage and "snippets" in storage["content"].split(","):
            custom = dict(entry.partition("=")[::2] for entry in storage.get("content-dirs", "").split(","))
            folders[storage["storage"]] = f"{storage['path']}/{custom.get('snippets', 'snippets').strip('/')}"
    return folders


def _sha256(content: BinaryIO) -> str:
    running = hashlib.sha256()
    while chunk := content.read(1 << 20):
        running.update(chunk)
    return running.hexdigest()
