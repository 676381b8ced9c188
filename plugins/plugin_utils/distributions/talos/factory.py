"""The Image Factory, which builds a node's image and its installer from one schematic."""

from __future__ import annotations

import json
from dataclasses import dataclass
from http import HTTPStatus
from urllib.parse import urljoin

from ....module_utils.architectures import GO_NAMES
from ....module_utils.errors import KilnError
from ....module_utils.images.source import NETWORK_ERRORS, Transport, printable, request
from ...inventory.problems import suggest
from ...inventory.specs import ImageSpec
from ...nodes.waiting import NotYet, wait_for
from .schematic import PLAIN, SCHEMATIC, Schematic

DISK_IMAGE, INSTALLER_ISO = "talos", "talos-iso"
NOCLOUD, METAL = "nocloud", "metal"
GUEST_AGENT = "siderolabs/qemu-guest-agent"
BUILD_POLL = 15.0

_BUILD_TIMEOUT = 21 * 60  # The factory gives up on a build after 20 minutes.
# The factory still takes these, and no longer lists them.
_FORMER_NAMES = """amdgpu-firmware gasket i915-ucode nonfree-kmod-nvidia nvidia-container-toolkit nvidia-fabricmanager
    nvidia-open-gpu-kernel-modules talos-vmtoolsd usb-modem v4l-uvc xe-guest-utilities"""


@dataclass(frozen=True)
class Factory:
    url: str

    def image(self, name: str, schematic: Schematic, version: str, arch: str, *, secure_boot: bool) -> ImageSpec:
        stem = self._at(f"image/{schematic.id}/{version}/nocloud-{GO_NAMES[arch]}{_flavour(secure_boot)}")
        return ImageSpec(iso=f"{stem}.iso") if name == INSTALLER_ISO else ImageSpec(url=f"{stem}.qcow2")

    def installer(self, schematic_id: str, version: str, *, secure_boot: bool, platform: str = NOCLOUD) -> str:
        repository = printable(self.url).partition("://")[2].rstrip("/")
        return f"{repository}/{platform}-installer{_flavour(secure_boot)}/{schematic_id}:{version}"

    def manifest_url(self, schematic_id: str, version: str, *, secure_boot: bool, platform: str = NOCLOUD) -> str:
        """What a node asks for first when it pulls that installer, which is one image for every architecture."""
        installer = self.installer(schematic_id, version, secure_boot=secure_boot, platform=platform)
        name = installer.partition("/")[2].rpartition(":")[0]
        return urljoin(self.url, f"/v2/{name}/manifests/{version}")

    def unknown_extensions(self, schematic: Schematic, version: str) -> list[str]:
        """A complaint about each that the factory would take in a schematic, and then fail to build."""
        if not schematic.extensions:
            return []
        try:
            with request(self._at(f"version/{version}/extensions/official"), Transport()) as response:
                offered = [extension["name"] for extension in json.load(response)]
        except (*NETWORK_ERRORS, LookupError, TypeError):
            return []  # A mirror need not have the list, and `register` names a factory that is down.
        return [
            f"Talos {version} has no extension {name}; {suggest(name, offered)}"
            for name in schematic.extensions
            if name not in offered and name.removeprefix("siderolabs/") not in _FORMER_NAMES.split()
        ]

    def lacks(self, schematic: Schematic) -> bool:
        """Whether an id is certain to be unknown. A mirror or an older factory shows no schematic at all."""

        def status(schematic_id: str) -> object:
            try:
                request(self._at(f"schematics/{schematic_id}"), Transport()).close()
            except NETWORK_ERRORS as error:
                return getattr(error, "code", None)
            return HTTPStatus.OK

        return not schematic.text and (status(schematic.id), status(PLAIN.id)) == (HTTPStatus.NOT_FOUND, HTTPStatus.OK)

    def register(self, schematic: Schematic) -> None:
        """The factory builds only schematics that it has been sent. It knows the empty one already."""
        if schematic == PLAIN or not schematic.text:
            return
        where = f"the Image Factory at {printable(self.url)}"
        try:
            with request(self._at("schematics"), Transport(), method="POST", data=schematic.text.encode()) as response:
                registered = json.load(response)["id"]
        except (*NETWORK_ERRORS, LookupError, TypeError) as error:
            raise KilnError(f"{where} did not take the schematic ({error}); check talos_factory_url") from None
        if registered != schematic.id:
            advice = f"check talos_factory_url, or give that id alone as {SCHEMATIC}"
            raise KilnError(f"{where} calls the schematic {registered}, not {schematic.id}; {advice}")

    def _at(self, path: str) -> str:
        return f"{self.url.rstrip('/')}/{path}"


def await_build(url: str) -> None:
    """The factory builds on the first request and is silent until it is done, for longer than a download waits.

    Any other failure is left to the download, whose machine may have a copy, or a route that this one lacks.
    """

    def built() -> None:
        try:
            request(url, Transport(timeout=BUILD_POLL), method="HEAD").close()
        except NETWORK_ERRORS as error:
            # A connection that times out is a URLError, so this is a server that has the request.
            if isinstance(error, TimeoutError) or getattr(error, "code", None) == HTTPStatus.GATEWAY_TIMEOUT:
                raise NotYet(f"it is still building {printable(url)}") from None

    wait_for("the Image Factory", built, timeout=_BUILD_TIMEOUT)


def _flavour(secure_boot: bool) -> str:
    return "-secureboot" if secure_boot else ""
