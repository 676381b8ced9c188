"""The Image Factory, which builds a node's image and its installer from one schematic."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass
from urllib.parse import urlsplit

from ....module_utils.errors import KilnError
from ....module_utils.images.source import NETWORK_ERRORS, Transport, printable, request
from ...inventory.specs import ImageSpec

DISK_IMAGE, INSTALLER_ISO = "talos", "talos-iso"
GUEST_AGENT = "siderolabs/qemu-guest-agent"
ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64", "arm64": "arm64"}


@dataclass(frozen=True)
class Schematic:
    extensions: tuple[str, ...] = ()

    @classmethod
    def of(cls, names: Iterable[str]) -> Schematic:
        return cls(tuple(sorted({name if "/" in name else f"siderolabs/{name}" for name in names})))

    @property
    def id(self) -> str:
        """Known without asking: it is the digest of these exact bytes, which PyYAML would lay out differently."""
        lines = ["customization:", "    systemExtensions:", "        officialExtensions:"]
        lines = (
            [*lines, *(f"            - {name}" for name in self.extensions)]
            if self.extensions
            else ["customization: {}"]
        )
        return hashlib.sha256("".join(f"{line}\n" for line in lines).encode()).hexdigest()


@dataclass(frozen=True)
class Factory:
    url: str

    def image(self, name: str, schematic: Schematic, version: str, arch: str) -> ImageSpec:
        stem = f"{self.url.rstrip('/')}/image/{schematic.id}/{version}/nocloud-{ARCHITECTURES[arch]}"
        return ImageSpec(iso=f"{stem}.iso") if name == INSTALLER_ISO else ImageSpec(url=f"{stem}.qcow2")

    def installer(self, schematic_id: str, version: str) -> str:
        return f"{urlsplit(printable(self.url)).netloc}/nocloud-installer/{schematic_id}:{version}"

    def register(self, schematic: Schematic) -> None:
        """The factory builds only schematics that it has been sent. It knows the empty one already."""
        if not schematic.extensions:
            return
        body = json.dumps({"customization": {"systemExtensions": {"officialExtensions": schematic.extensions}}})
        where = f"the Image Factory at {printable(self.url)}"
        try:
            with request(f"{self.url.rstrip('/')}/schematics", Transport(), method="POST", data=body) as response:
                registered = json.load(response)["id"]
        except (*NETWORK_ERRORS, LookupError, TypeError) as error:
            raise KilnError(f"{where} did not take the extensions ({error}); check talos_factory_url") from None
        if registered != schematic.id:
            raise KilnError(f"{where} calls these extensions {registered}, not {schematic.id}; check talos_factory_url")
