"""Tiny disk images."""

import struct
from pathlib import Path

from sandbox.cache import cached
from sandbox.commands import run

IDLE_SOURCE = Path(__file__).with_name("idle.s")
SECTOR = 512
ESP_START, ESP_SECTORS = 2048, 2048


def blank_image(path, *, size="16M", format="qcow2", content=b""):
    """Write an image that boots nothing. Different `content` gives a different checksum."""
    raw = path.with_name(path.name + ".raw")
    raw.write_bytes(content)
    run("truncate", "--size", size, raw)
    run("qemu-img", "convert", "-f", "raw", "-O", format, raw, path)
    raw.unlink()
    return path


def idle_image(format="qcow2"):
    """An image for BIOS and UEFI that costs no CPU while it runs, and shuts down when asked to. Do not write to it."""
    return cached("idle", (IDLE_SOURCE.read_text(), ESP_START, ESP_SECTORS), _build_idle) / f"idle.{format}"


def _build_idle(folder):
    run("as", "--32", "-o", "bios.o", IDLE_SOURCE, cwd=folder)
    run("objcopy", "-O", "binary", "-j", ".text", "bios.o", "bios.bin", cwd=folder)
    run("as", "--64", "--defsym", "UEFI=1", "-o", "uefi.o", IDLE_SOURCE, cwd=folder)
    run("ld", "-m", "i386pep", "--subsystem", "10", "-e", "start", "-s", "-o", "BOOTX64.EFI", "uefi.o", cwd=folder)
    run("mformat", "-C", "-T", ESP_SECTORS, "-i", "esp", cwd=folder)
    run("mmd", "-i", "esp", "::EFI", "::EFI/BOOT", cwd=folder)
    run("mcopy", "-i", "esp", "BOOTX64.EFI", "::EFI/BOOT", cwd=folder)

    partition = struct.pack("<B3xB3xII", 0x80, 0xEF, ESP_START, ESP_SECTORS)
    boot_sector = (folder / "bios.bin").read_bytes().ljust(446, b"\0") + partition.ljust(64, b"\0") + b"\x55\xaa"
    (folder / "idle.raw").write_bytes(boot_sector.ljust(ESP_START * SECTOR, b"\0") + (folder / "esp").read_bytes())
    run("qemu-img", "convert", "-f", "raw", "-O", "qcow2", "idle.raw", "idle.qcow2", cwd=folder)
