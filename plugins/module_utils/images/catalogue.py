"""Images known by name, with their vendors' URLs and checksum lists."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from ..architectures import GO_NAMES

Architecture = Literal["x86_64", "aarch64"]


@dataclass(frozen=True)
class Entry:
    title: str
    first_boot: Literal["cloud-init", "ignition"]
    urls: Mapping[str, str]
    """By architecture."""
    checksums: str
    """The checksum list, in terms of the image's {url} or its {folder}."""

    def locate(self, arch: Architecture) -> tuple[str, str | None]:
        """The URLs of the image and of its checksum list."""
        url = self.urls[arch]
        return url, self.checksums.format(url=url, folder=url.rpartition("/")[0])


def _debian(version: int, codename: str) -> Entry:
    # "generic", because the kernel in "genericcloud" lacks drivers for SATA and most passed-through devices.
    stem = f"https://cloud.debian.org/images/cloud/{codename}/latest/debian-{version}-generic"
    urls = {arch: f"{stem}-{name}.qcow2" for arch, name in GO_NAMES.items()}
    return Entry(f"Debian {version}", "cloud-init", urls, "{folder}/SHA512SUMS")


def _ubuntu(version: str, codename: str) -> Entry:
    stem = f"https://cloud-images.ubuntu.com/releases/{codename}/release/ubuntu-{version}-server-cloudimg"
    urls = {arch: f"{stem}-{name}.img" for arch, name in GO_NAMES.items()}
    return Entry(f"Ubuntu {version} LTS", "cloud-init", urls, "{folder}/SHA256SUMS")


def _rocky(version: int) -> Entry:
    folder = f"https://dl.rockylinux.org/pub/rocky/{version}/images"
    urls = {arch: f"{folder}/{arch}/Rocky-{version}-GenericCloud-Base.latest.{arch}.qcow2" for arch in GO_NAMES}
    return Entry(f"Rocky Linux {version}", "cloud-init", urls, "{folder}/CHECKSUM")


def _flatcar(channel: str) -> Entry:
    site = f"https://{channel}.release.flatcar-linux.net"
    urls = {
        "x86_64": f"{site}/amd64-usr/current/flatcar_production_qemu_image.img.bz2",
        "aarch64": f"{site}/arm64-usr/current/flatcar_production_qemu_uefi_image.img.bz2",
    }
    return Entry(f"Flatcar Container Linux, {channel} channel", "ignition", urls, "{url}.DIGESTS")


CATALOGUE: dict[str, Entry] = {
    "debian-12": _debian(12, "bookworm"),
    "debian-13": _debian(13, "trixie"),
    "ubuntu-22.04": _ubuntu("22.04", "jammy"),
    "ubuntu-24.04": _ubuntu("24.04", "noble"),
    "ubuntu-26.04": _ubuntu("26.04", "resolute"),
    "rocky-9": _rocky(9),
    "rocky-10": _rocky(10),
    "flatcar-stable": _flatcar("stable"),
    "flatcar-beta": _flatcar("beta"),
}
