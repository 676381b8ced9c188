"""What to install and start on a host where libvirt does not answer."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ....module_utils.errors import KilnError
from ...providers.backend import Arguments

# Fedora and the RHEL family run one daemon per driver.
_MODULAR_UNITS = ("virtqemud.socket", "virtnetworkd.socket", "virtstoraged.socket", "virtnodedevd.socket",
                  "virtnwfilterd.socket", "virtsecretd.socket", "virtproxyd.socket",
                  "virtnetworkd.service", "virtstoraged.service", "virtqemud.service")  # fmt: skip
_WITH_CRB = ("AlmaLinux", "CentOS", "Rocky")


def package_names(facts: Mapping[str, Any]) -> list[str]:
    family, arm = facts.get("ansible_os_family"), facts.get("ansible_architecture") == "aarch64"
    common = ["python3-libvirt", "python3-pycdlib", "swtpm", "swtpm-tools", "zstd"]
    if family == "Debian":
        qemu = ["qemu-system-arm", "qemu-efi-aarch64"] if arm else ["qemu-system-x86", "ovmf"]
        return [
            "libvirt-daemon-system",
            "libvirt-clients",
            "qemu-utils",
            "ipxe-qemu",
            "dnsmasq-base",
            "iptables",
            *qemu,
            *common,
        ]
    if family == "RedHat":
        return ["libvirt-daemon-kvm", "libvirt-client", "qemu-img", "edk2-aarch64" if arm else "edk2-ovmf", *common]
    raise KilnError(
        f"Kiln cannot install libvirt on {facts.get('ansible_distribution')}; install libvirt, QEMU, and Python's "
        "libvirt and pycdlib by hand, and start libvirt"
    )


def install_arguments(facts: Mapping[str, Any], packages: Sequence[str]) -> Arguments:
    """For `ansible.builtin.command`."""
    if facts["ansible_os_family"] == "Debian":
        return {"argv": ["sh", "-s", *packages], "stdin": Path(__file__).with_name("apt_install.sh").read_text()}
    # EPEL's packages build on those of the repository CRB, which is off by default.
    has_crb = facts["ansible_distribution"] in _WITH_CRB and int(facts["ansible_distribution_major_version"]) >= 9
    options = ["--assumeyes", "--setopt=*.skip_if_unavailable=true", *(["--enablerepo=crb"] if has_crb else [])]
    return {"argv": ["dnf", "install", *options, *packages]}


def needs_epel(facts: Mapping[str, Any]) -> bool:
    """pycdlib is there on the RHEL family. Red Hat's own has no package for EPEL; the user enables it."""
    return facts.get("ansible_os_family") == "RedHat" and facts.get("ansible_distribution") not in ("Fedora", "RedHat")


def service_arguments(facts: Mapping[str, Any]) -> Arguments:
    """For `ansible.builtin.command`. The services, not just their sockets, so that VMs start after a reboot."""
    if facts.get("ansible_service_mgr") != "systemd":
        raise KilnError("libvirt is installed, but the host does not run systemd; start libvirtd by hand")
    modular = facts["ansible_os_family"] == "RedHat" and int(facts["ansible_distribution_major_version"]) >= 9
    return {"argv": ["systemctl", "enable", "--now", *(_MODULAR_UNITS if modular else ["libvirtd.service"])]}
