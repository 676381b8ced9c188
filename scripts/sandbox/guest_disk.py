"""The guest as a cloud image that boots under BIOS and UEFI. Building it needs no loop device."""

from __future__ import annotations

import struct
from pathlib import Path

from .cache import cached
from .commands import run
from .guest_tree import guest_tree

SECTOR = 512
MIB = 2**20
# Offsets in MiB. The root comes last, so that the guest can grow it.
BIOS_START, ESP_START, ROOT_START, END = 1, 2, 10, 1024
GRUB_MODULES = ("part_gpt", "ext2", "linux", "search_label", "boot")
# Emulated on a busy machine, a healthy service can take minutes to start.
PATIENCE = "systemd.default_timeout_start_sec=900 systemd.service_watchdogs=0"
GRUB_SCRIPT = f"""\
search.fs_label root root
linux /vmlinuz root=LABEL=root rw init=/usr/sbin/guest-init console=ttyS0 quiet mitigations=off {PATIENCE}
initrd /initrd.img
boot
"""


def guest_image() -> Path:
    """Return the qcow2 file, built on first use."""
    tree = guest_tree()
    recipe = (tree, ESP_START, ROOT_START, END, GRUB_MODULES, GRUB_SCRIPT)
    return cached("disk", recipe, lambda folder: _build(folder, tree)) / "guest.qcow2"


def _build(folder: Path, tree: Path) -> None:
    disk = folder / "guest.raw"
    run("truncate", f"--size={END + 1}M", disk)
    run(
        "sgdisk",
        *(f"--new=1:{BIOS_START}M:+{ESP_START - BIOS_START}M", "--typecode=1:ef02"),
        *(f"--new=2:{ESP_START}M:+{ROOT_START - ESP_START}M", "--typecode=2:ef00"),
        f"--new=3:{ROOT_START}M:+{END - ROOT_START}M",
        disk,
    )
    run(
        "mke2fs",
        "-t",
        "ext4",
        "-L",
        "root",
        "-d",
        tree,
        "-E",
        f"offset={ROOT_START * MIB}",
        disk,
        f"{END - ROOT_START}M",
    )
    _install_bios_loader(disk, tree)
    _install_uefi_loader(disk, tree)
    run("qemu-img", "convert", "-f", "raw", "-O", "qcow2", disk, folder / "guest.qcow2")
    disk.unlink()


def _grub_image(folder: Path, tree: Path, target: str, *modules: str) -> Path:
    """Build a boot loader with the guest's own GRUB, run from its tree."""
    script, image = folder / "grub.cfg", folder / target
    script.write_text(GRUB_SCRIPT)
    libraries = tree / "usr/lib/x86_64-linux-gnu"
    run(
        *(libraries / "ld-linux-x86-64.so.2", "--library-path", libraries, tree / "usr/bin/grub-mkimage"),
        *(f"--directory={tree}/usr/lib/grub/{target}", f"--format={target}", "--prefix=/boot/grub"),
        *(f"--config={script}", f"--output={image}", *GRUB_MODULES, *modules),
    )
    return image


def _install_bios_loader(disk: Path, tree: Path) -> None:
    boot = bytearray((tree / "usr/lib/grub/i386-pc/boot.img").read_bytes()[:440])
    core = bytearray(_grub_image(disk.parent, tree, "i386-pc", "biosdisk").read_bytes())
    # Each stage holds the sector at which the next one starts.
    first_sector = BIOS_START * MIB // SECTOR
    struct.pack_into("<Q", boot, 0x5C, first_sector)
    struct.pack_into("<Q", core, 500, first_sector + 1)
    with disk.open("r+b") as file:
        file.write(boot)
        file.seek(BIOS_START * MIB)
        file.write(core)


def _install_uefi_loader(disk: Path, tree: Path) -> None:
    partition = ("-i", f"{disk}@@{ESP_START}M")
    run("mformat", *partition, "-T", (ROOT_START - ESP_START) * MIB // SECTOR)
    run("mmd", *partition, "::EFI", "::EFI/BOOT")
    run("mcopy", *partition, _grub_image(disk.parent, tree, "x86_64-efi"), "::EFI/BOOT/BOOTX64.EFI")
