"""Writes a spec into a domain's XML, and reads the same settings back out. Pure functions."""

from __future__ import annotations

import uuid
from collections.abc import Collection
from urllib.parse import quote

from ..sizes import KIB, format_size
from .domain_devices import alias, aliased, describe_devices, owned, write_disks, write_host_devices, write_nics
from .domain_spec import DomainSpec
from .domain_tuning import SCSI_CONTROLLER, write_tuning
from .ignition import IGNITION_KEYS, remove_ignition_arguments, write_ignition
from .xml import Element, attribute, child, put, tag

CONSOLE_FOLDER = "/var/log/libvirt/qemu"

AGENT = "org.qemu.guest_agent.0"
_LOADER_TYPE_SINCE = 11_003_000
_BUILT_IN_PORTS = 6
_SPARE_PORTS = 4  # PCIe can hot-plug only into a port that the VM started with.


def skeleton(spec: DomainSpec, arch: str, *, kvm: bool) -> Element:
    """A new domain, with all that no option changes."""
    identity = str(uuid.uuid4())
    x86 = arch == "x86_64"
    ports = _BUILT_IN_PORTS + _SPARE_PORTS + sum(len(listed or ()) for listed in (spec.disks, spec.nics, spec.devices))
    devices = tag(
        "devices",
        tag("controller", type="pci", model="pcie-root"),
        *(tag("controller", type="pci", model="pcie-root-port") for _ in range(ports)),
        tag("controller", type="scsi", model="virtio-scsi"),
        tag("controller", type="usb", model="qemu-xhci"),
        tag("serial", _console_log(spec.name, identity), type="pty"),
        tag("rng", tag("backend", "/dev/urandom", model="random"), model="virtio"),
        tag("memballoon", model="virtio"),
    )
    return tag(
        "domain",
        tag("name", spec.name),
        tag("uuid", identity),
        tag("os", tag("type", "hvm", arch=arch, machine="q35" if x86 else "virt")),
        tag("features", tag("acpi"), tag("apic") if x86 else None),
        tag("clock", offset="utc"),
        devices,
        type="kvm" if kvm else "qemu",
    )


def refit(root: Element) -> None:
    """Give an adopted domain what a guest of Kiln's relies on: a power button, a logged console, its own kernel."""
    devices = child(root, "devices")
    child(child(root, "features"), "acpi")
    for name in ("kernel", "initrd", "cmdline"):
        put(child(root, "os"), name)
    remove_ignition_arguments(root)
    if (serial := devices.find("serial")) is None:
        devices.append(serial := tag("serial", type="pty"))
    if serial.find("log") is None:
        serial.append(_console_log(root.findtext("name", ""), root.findtext("uuid", "")))
    for controller in devices.findall(SCSI_CONTROLLER)[:1]:
        controller.set("model", "virtio-scsi")


def _console_log(name: str, identity: str) -> Element:
    return tag("log", file=f"{CONSOLE_FOLDER}/{quote(name, safe='')}-{identity[:8]}.console", append="off")


def write_spec(
    root: Element, spec: DomainSpec, busy_targets: set[str], version: int, kept: Collection[str] = ()
) -> None:
    """`version` is libvirt's. The devices whose aliases are in `kept` stay as they are."""
    devices = child(root, "devices")
    if spec.description is not None:
        put(root, "description", tag("description", spec.description) if spec.description else None)
    if spec.memory is not None:
        for name in ("memory", "currentMemory"):
            put(root, name, tag(name, spec.memory // KIB, unit="KiB"))
    _write_cpu(root, spec)
    _write_firmware(root, spec, version)
    if spec.ignition is not None:
        write_ignition(root, spec.ignition)
    if spec.display is not None:
        _write_display(root, spec.display)
    if spec.tpm is not None:
        tpm = tag(
            "tpm", tag("backend", type="emulator", version="2.0"), model="tpm-crb" if _is_x86(root) else "tpm-tis"
        )
        _toggle(devices, "tpm", "tpm", tpm, spec.tpm)
    if spec.guest_agent is not None:
        channel = tag("channel", tag("target", type="virtio", name=AGENT), type="unix")
        _toggle(devices, "agent", f"channel/target[@name='{AGENT}']", channel, spec.guest_agent)
    if spec.disks is not None:
        write_disks(devices, spec.disks, busy_targets, kept)
        booted = [disk.name for disk in spec.disks if disk is spec.disks[0] or disk.name == "installer"]
        if booted and f"disk-{booted[0]}" not in kept:
            _write_boot_order(root, booted)
        if devices.find("disk/target[@bus='scsi']") is not None and devices.find(SCSI_CONTROLLER) is None:
            devices.append(tag("controller", type="scsi", model="virtio-scsi"))  # libvirt would add an LSI.
    if spec.nics is not None:
        write_nics(devices, spec.nics, kept)
    if spec.devices is not None:
        write_host_devices(devices, spec.devices, kept)
    write_tuning(root, spec)


def describe(root: Element) -> dict[str, str]:
    """The settings that Kiln manages, as they are shown to users."""
    devices = child(root, "devices")
    vnc = devices.find("graphics[@type='vnc']")
    listen = "" if vnc is None else attribute(vnc, "listen", "address", vnc.get("listen", "127.0.0.1"))
    return {
        "description": root.findtext("description") or "none",
        "memory": _memory(root),
        "cpus": _cpus(root),
        "cpu type": _cpu_type(root),
        "firmware": _firmware(root),
        "ignition": attribute(root, f"sysinfo/entry[@name='{IGNITION_KEYS[0]}']", "file", "none"),
        "display": f"vnc on {listen}" if listen else "none",
        "tpm": str(devices.find("tpm") is not None).lower(),
        "guest agent": str(devices.find(f"channel/target[@name='{AGENT}']") is not None).lower(),
        "scsi iothread": str(devices.find(f"{SCSI_CONTROLLER}/driver[@iothread]") is not None).lower(),
        **describe_devices(devices),
    }


def enrolled_keys(config: Element) -> bool | None:
    """None without Secure Boot. Only the stored definition tells: an older libvirt drops this from the live one."""
    if not _firmware(config).endswith("Secure Boot"):
        return None
    return attribute(config, "os/firmware/feature[@name='enrolled-keys']", "enabled") != "no"


def _is_x86(root: Element) -> bool:
    return attribute(root, "os/type", "arch") == "x86_64"


def _memory(root: Element) -> str:
    total = int(root.findtext("memory", "0"))
    # A running guest's balloon is its own business; a stored smaller start-up size is a difference.
    current = total if root.get("id") else int(root.findtext("currentMemory", str(total)))
    return (
        format_size(total * KIB) if current == total else f"{format_size(current * KIB)} of {format_size(total * KIB)}"
    )


def _cpus(root: Element) -> str:
    total = root.findtext("vcpu", "1")
    current, sockets = attribute(root, "vcpu", "current", total), attribute(root, "cpu/topology", "sockets", total)
    return (total if current == total else f"{current} of {total}") + (
        "" if sockets == "1" else f" in {sockets} sockets"
    )


def _cpu_type(root: Element) -> str:
    mode, model = attribute(root, "cpu", "mode", "custom"), root.findtext("cpu/model", "default")
    return "host" if mode in ("host-passthrough", "maximum") or model == "max" else model if mode == "custom" else mode


def _write_cpu(root: Element, spec: DomainSpec) -> None:
    cpu = child(root, "cpu")
    if spec.cpus is not None:
        sockets = spec.cpu_sockets or 1
        put(root, "vcpu", tag("vcpu", spec.cpus, cpuset=attribute(root, "vcpu", "cpuset") or None))
        put(cpu, "topology", tag("topology", sockets=sockets, cores=spec.cpus // sockets, threads=1))
    if spec.cpu_type is not None and spec.cpu_type != _cpu_type(root):
        # Emulation cannot pass the host's CPU through; its nearest is all that QEMU can do.
        modes = {"host": "host-passthrough" if root.get("type") == "kvm" else "maximum", "host-model": "host-model"}
        cpu.attrib = {"mode": modes.get(spec.cpu_type, "custom")}
        put(cpu, "model", None if spec.cpu_type in modes else tag("model", spec.cpu_type))


def _firmware(root: Element) -> str:
    if attribute(root, "os", "firmware") != "efi" and attribute(root, "os/loader", "type") != "pflash":
        return "bios"
    secure = attribute(root, "os/firmware/feature[@name='secure-boot']", "enabled") or attribute(
        root, "os/loader", "secure"
    )
    return "uefi with Secure Boot" if secure == "yes" else "uefi"


def _write_firmware(root: Element, spec: DomainSpec, version: int) -> None:
    present = _firmware(root)
    secure = present.endswith("Secure Boot") if spec.secure_boot is None else spec.secure_boot
    wanted = "uefi with Secure Boot" if secure else spec.firmware or present.partition(" ")[0]
    keys = enrolled_keys(root)
    enrolled = secure and (keys is not False if spec.enrolled_keys is None else spec.enrolled_keys)
    unfit = keys not in (None, enrolled) or (wanted != "bios" and attribute(root, "os/loader", "type") == "rom")
    if wanted == present and not (spec.reset and unfit):
        return
    boot = child(root, "os")
    boot.attrib = {} if wanted == "bios" else {"firmware": "efi"}
    # Unless told, libvirt may pick a build for AMD SEV, which is a ROM and boots no ordinary guest,
    flash = wanted != "bios" and _is_x86(root) and version >= _LOADER_TYPE_SINCE
    put(boot, "loader", tag("loader", type="pflash") if flash else None)
    put(boot, "nvram")
    # or one with enrolled keys, which refuses unsigned guests.
    features = [
        tag("feature", name=name, enabled="yes" if enabled else "no")
        for name, enabled in (("enrolled-keys", enrolled), ("secure-boot", secure))
    ]
    put(boot, "firmware", None if wanted == "bios" else tag("firmware", *features))
    put(child(root, "features"), "smm", tag("smm", state="on") if secure and _is_x86(root) else None)


def _write_display(root: Element, display: str) -> None:
    """A console has no alias, so the video card's says whether the console is Kiln's."""
    devices = child(root, "devices")
    if display == "vnc":
        vnc = devices.find("graphics[@type='vnc']")
        if vnc is None:
            vnc = tag("graphics", type="vnc", autoport="yes")
            devices.append(vnc)
        vnc.set("listen", "127.0.0.1")
        put(vnc, "listen", tag("listen", type="address", address="127.0.0.1"))
    elif aliased(devices, "display") is not None:
        put(devices, "graphics[@type='vnc']")
    # Some cloud images' boot loaders reset for ever on a PC without a video card.
    if devices.find("video") is None and (display == "vnc" or _is_x86(root)):
        devices.append(tag("video", tag("model", type="vga" if _is_x86(root) else "virtio")))
    for video in devices.findall("video")[:1]:
        put(video, "alias", alias("display" if display == "vnc" else "video"))


def _toggle(devices: Element, name: str, path: str, device: Element, wanted: bool) -> None:
    ours = aliased(devices, name)
    if wanted and devices.find(path) is None:
        device.append(alias(name))
        devices.append(device)
    elif not wanted and ours is not None:
        devices.remove(ours)


def _write_boot_order(root: Element, names: list[str]) -> None:
    """The first disk, then the installer: once installed, the guest must not meet the installer again."""
    disks = owned(child(root, "devices"), "disk")
    ranked = {boot for disk in disks.values() for boot in disk.iterfind("boot")}
    if any(boot not in ranked for boot in root.iterfind("devices/*/boot")):
        return  # The user has set an order by hand.
    put(child(root, "os"), "boot")
    for name, disk in disks.items():
        put(disk, "boot", tag("boot", order=names.index(name) + 1) if name in names else None)
