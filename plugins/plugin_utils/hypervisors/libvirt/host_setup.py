"""What to install and start on a host where libvirt does not answer."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ....module_utils.errors import KilnError
from ..base import Arguments

# Fedora and the RHEL family run one daemon per driver.
_MODULAR_UNITS = ("virtqemud.socket", "virtnetworkd.socket", "virtstoraged.socket", "virtnodedevd.socket",
                  "virtnwfilterd.socket", "virtsecretd.socket", "virtproxyd.socket",
                  "virtnetworkd.service", "virtstoraged.service", "virtqemud.service")  # fmt: skip


def package_arguments(facts: Mapping[str, Any], *, repositories: bool = False) -> Arguments:
    """For `ansible.builtin.package`. pycdlib is in EPEL on the RHEL family, so that repository goes first."""
    family, arm = facts.get("ansible_os_family"), facts.get("ansible_architecture") == "aarch64"
    common = ["python3-libvirt", "python3-pycdlib", "swtpm", "swtpm-tools", "zstd"]
    if family == "Debian":
        qemu = ["qemu-system-arm", "qemu-efi-aarch64"] if arm else ["qemu-system-x86", "ovmf"]
        names = [
            "libvirt-daemon-system",
            "libvirt-clients",
            "qemu-utils",
            "ipxe-qemu",
            "dnsmasq-base",
            "iptables",
            *qemu,
        ]
        return {"name": [*names, *common], "use": "apt", "update_cache": True, "install_recommends": False}
    if family == "RedHat":
        names = ["libvirt-daemon-kvm", "libvirt-client", "qemu-img", "edk2-aarch64" if arm else "edk2-ovmf", *common]
        return {"name": ["epel-release"] if repositories else names, "use": facts["ansible_pkg_mgr"]}
    raise KilnError(
        f"Kiln cannot install libvirt on {facts.get('ansible_distribution')}; install libvirt, QEMU, and Python's "
        "libvirt and pycdlib by hand, and start libvirt"
    )


def needs_epel(facts: Mapping[str, Any]) -> bool:
    """Red Hat's own has no package for it; there the user enables EPEL."""
    return facts.get("ansible_os_family") == "RedHat" and facts.get("ansible_distribution") not in ("Fedora", "RedHat")


def service_arguments(facts: Mapping[str, Any]) -> Arguments:
    """For `ansible.builtin.command`. The services, not just their sockets, so that VMs start after a reboot."""
    if facts.get("ansible_service_mgr") != "systemd":
        raise KilnError("libvirt is installed, but the host does not run systemd; start libvirtd by hand")
    modular = facts["ansible_os_family"] == "RedHat" and int(facts["ansible_distribution_major_version"]) >= 9
    return {"argv": ["systemctl", "enable", "--now", *(_MODULAR_UNITS if modular else ["libvirtd.service"])]}
