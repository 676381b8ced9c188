"""The variables that hold for every hypervisor and distribution. docs/variables.md is generated from these tables."""

from __future__ import annotations

import re
from collections.abc import Mapping
from ipaddress import ip_interface
from typing import Any

from ...module_utils.architectures import ARCHITECTURES
from ...module_utils.errors import KilnError
from ...module_utils.images.checksums import check_syntax
from ...module_utils.images.source import is_url, is_volume_id
from ...module_utils.sizes import GIB, MIB, TIB
from . import values
from .documents import documents, ssh_keys
from .specs import EVERYWHERE, ImageSpec, Route, family_of
from .values import Origin, boolean, choice, integer, list_of, map_of, matching, options, text
from .variable import Scope, Variable

CLUSTER, NODE = Scope.CLUSTER, Scope.NODE

_IMAGE_SOURCES = ("url", "iso", "template", "volume")
_LABEL_NAME = r"[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?"
_LABEL_KEY = rf"([a-z0-9]([a-z0-9.-]*[a-z0-9])?/)?{_LABEL_NAME}"
_EFFECTS = {effect.lower(): effect for effect in ("NoSchedule", "PreferNoSchedule", "NoExecute")}

_disk_size = values.size(GIB, 16 * MIB, 512 * TIB)
_part_name = matching(r"[A-Za-z0-9][A-Za-z0-9_-]{0,19}", "a usable name; use up to 20 letters, digits, '-' or '_'")
_label_key = matching(_LABEL_KEY, "a Kubernetes label key; write it like example.com/tier")


def _image(value: Any, origin: Origin) -> ImageSpec:
    if not isinstance(value, Mapping):
        word = text(value, origin)
        if "/" not in word and not values.path(word, origin).is_file():
            return ImageSpec(name=word.lower(), written=word.lower())
        value = {"url": word}
    fields = dict.fromkeys((*_IMAGE_SOURCES, "checksum"), text)
    given = options(**fields, full_clone=boolean)(value, origin)
    sources = [key for key in _IMAGE_SOURCES if key in given]
    if len(sources) != 1:
        raise KilnError(f"give exactly one of {', '.join(_IMAGE_SOURCES)}")
    source, written = sources[0], given[sources[0]]
    for url in filter(is_url, (written, given.get("checksum", ""))):
        values.location(url, origin)
    # An ISO such as local:iso/talos.iso is already on the hypervisor.
    if source in ("url", "iso") and not is_url(written) and not is_volume_id(written):
        if "://" in written.removeprefix("file://"):
            raise KilnError(f"{source}: only http, https and paths on the controller are supported")
        given[source] = str(values.path(written.removeprefix("file://"), origin))
    if checksum := given.get("checksum"):
        if not is_url(checksum) and values.path(checksum, origin).is_file():
            given["checksum"] = str(values.path(checksum, origin))
        check_syntax(given["checksum"])
    return ImageSpec(**given, written=written)


def _password_hash(value: Any, origin: Origin) -> str:
    if not re.fullmatch(r"\$\w+\$[^\s:]+", text(value, origin)):
        raise KilnError("is not a password hash; make one with `openssl passwd -6`, and keep it in Ansible Vault")
    return text(value, origin)


def _description(value: Any, origin: Origin) -> str:
    description = text(value, origin).replace("\r\n", "\n")
    if len(description.encode()) > 2000 or re.search(r"[\x00-\x08\x0b-\x1f]", description):
        raise KilnError("is too long or holds control characters; use up to 2000 bytes of plain text")
    return description


def _label_value(value: Any, origin: Origin) -> str:
    if isinstance(value, float):
        raise KilnError(f"YAML read this as the number {value}, as it reads 1.30 as 1.3; put it in quotes")
    word = "" if value is None else str(value).lower() if isinstance(value, bool) else value
    return matching(f"({_LABEL_NAME})?", "a label value; use up to 63 letters, digits, '-', '_' or '.'")(word, origin)


def _labels(value: Any, origin: Origin) -> dict[str, str]:
    if not isinstance(value, Mapping):
        value = dict(pair.partition("=")[::2] for pair in list_of(text)(value, origin))
    return map_of(_label_value, _label_key)(value, origin)


def _taint(value: Any, origin: Origin) -> str:
    if isinstance(value, Mapping):
        given = options(key=text, value=_label_value, effect=text)(value, origin)
        value = f"{given.get('key', '')}={given.get('value', '')}:{given.get('effect', '')}"
    match = re.fullmatch(rf"(?P<pair>{_LABEL_KEY}(=({_LABEL_NAME})?)?):(?P<effect>\w+)", text(value, origin))
    if not match or match["effect"].lower() not in _EFFECTS:
        raise KilnError(f"{value!r} is not a taint; write key=value:EFFECT, with one of {', '.join(_EFFECTS.values())}")
    return f"{match['pair'].removesuffix('=')}:{_EFFECTS[match['effect'].lower()]}"


def _arch(value: Any, origin: Origin) -> str:
    return ARCHITECTURES[choice(*ARCHITECTURES)(value, origin)]


def _api_name(value: Any, origin: Origin) -> str:
    word = text(value, origin)
    return values.address(word, origin) if ":" in word else values.hostname(word, origin)


def _secrets(value: Any, origin: Origin) -> str | dict[str, Any]:
    return values.data(value, origin) if isinstance(value, Mapping) else text(value, origin)


def _wwn(value: Any, origin: Origin) -> str:
    """Always `0x` and 16 digits in lower case."""
    if isinstance(value, int):
        raise KilnError(f"YAML read the unquoted WWN as the number {value}; put it in quotes")
    parse = matching(r"(0x)?[0-9a-f]{16}", "a WWN; write 16 hex digits, like '0x5000c50015ea71ad'", lower=True)
    return f"0x{parse(value, origin).removeprefix('0x')}"


def _route(value: Any, origin: Origin) -> Route:
    fields = options(to=text, via=values.address, metric=integer(1, 2**32 - 1))
    given = fields(value, origin) if isinstance(value, Mapping) else {}
    if not {"to", "via"} <= given.keys():
        raise KilnError("a route needs `to` and `via`; write it like {to: 10.8.0.0/16, via: 192.168.150.254}")
    family = family_of(given["via"])
    written = EVERYWHERE[family] if given["to"].lower() == "default" else given["to"]
    to = ip_interface(values.interface_address(None)(written, origin))
    if to.version != family:
        raise KilnError(f"{written} cannot be reached through {given['via']}; give both in one IP version")
    if to.ip != to.network.network_address:
        raise KilnError(f"{written} is an address, not a network; did you mean {to.network}?")
    return Route(str(to.network), given["via"], given.get("metric"))


_DISK_OPTIONS: dict[str, values.Parser[Any]] = {
    "bus": choice("virtio", "scsi", "sata"),
    "cache": choice("none", "writeback", "writethrough", "directsync", "unsafe"),
    "format": choice("qcow2", "raw"),
    "discard": boolean,
    "ssd": boolean,
    "backup": boolean,
    "iothread": boolean,
    "wwn": _wwn,
}

NIC_OPTIONS: dict[str, values.Parser[Any]] = {
    "network": values.identifier,
    "bridge": matching(r"[A-Za-z0-9_.-]{1,15}", "a bridge's name; use up to 15 letters, digits, '-', '_' or '.'"),
    "ip": values.interface_address(4, "dhcp", "none"),
    "gateway": values.address,
    "ip6": values.interface_address(6, "auto", "dhcp", "none"),
    "gateway6": values.address,
    "extra_ips": list_of(values.interface_address(None)),
    "routes": list_of(_route),
    "dns": list_of(values.address),
    "dns_search": list_of(values.hostname),
    "mac": values.mac,
    "vlan": integer(1, 4094),
    "mtu": integer(576, 65520),
    "model": choice("virtio", "e1000", "e1000e", "rtl8139", "vmxnet3"),
    "firewall": boolean,
    "queues": integer(1, 64),
}

_device = options(pci=text, usb=text, pcie=boolean, rombar=boolean)


def _extra_disk(value: Any, origin: Origin) -> dict[str, Any]:
    given = value if isinstance(value, Mapping) else {"size": value}
    mount = matching(
        r"(/(?!\.+(/|$))[\w.@+-]+)+", "a mount point; write it like /var/mnt/data, with no slash at its end"
    )
    within = {"filesystem": choice("ext4", "xfs"), "mount": mount}
    return options(size=_disk_size, storage=values.identifier, **within, **_DISK_OPTIONS)(given, origin)


def _first_nic(option: str, doc: str, default: Any = None, default_doc: str = "") -> Variable:
    return Variable(f"vm_{option}", NODE, NIC_OPTIONS[option], doc, default, default_doc)


# fmt: off
CLUSTER_VARIABLES = (
    Variable("cluster_name", CLUSTER, matching(r"[a-z0-9]([a-z0-9-]{0,38}[a-z0-9])?", "a cluster name; use up to 40 "
             "letters, digits and hyphens", lower=True),
             "One cluster per inventory; many clusters may share a hypervisor.", default_doc="required"),
    Variable("cluster_distribution", CLUSTER, lambda value, origin: text(value, origin).lower(),
             "`k3s`, `talos`, or `none` for VMs alone.", "k3s"),
    Variable("cluster_groups", CLUSTER, options(**dict.fromkeys(("control_plane", "workers", "vms"), list_of(text))),
             "Other names for the groups `control_plane`, `workers` and `vms`. Set it for `all`.", {}),
    Variable("cluster_state_dir", CLUSTER, values.path, "The folder for secrets, kubeconfig and SSH files.",
             default_doc="`.kiln/NAME` beside the inventory"),
    Variable("cluster_secrets", CLUSTER, _secrets, "The content of the state folder's `secrets.yml`, from Ansible "
             "Vault. It alone lets a colleague or CI run the cluster."),
    Variable("cluster_vip", CLUSTER, values.address, "An address that floats between the control-plane nodes."),
    Variable("cluster_endpoint", CLUSTER, values.location, "The Kubernetes API's address, such as your own load "
             "balancer.", default_doc="the VIP, else a server"),
    Variable("cluster_api_names", CLUSTER, list_of(_api_name), "More names for the API's certificate.", []),
    Variable("cluster_schedule_on_control_plane", CLUSTER, boolean, "Whether workloads run on the control plane.",
             True),
    Variable("cluster_allow_restart", CLUSTER, boolean, "Roll through the restarts that changes need, one node at a "
             "time. Usually given with `-e`.", False),
    Variable("cluster_prune", CLUSTER, list_of(text), "What to delete, of what left the inventory: `NODE` for a VM, "
             "`NODE/DISK` for an extra disk. Usually given with `-e`.", []),
    Variable("cluster_other_variables", CLUSTER, list_of(text), "Variables of your own that Kiln would otherwise take "
             "for misspellings of its own.", []),
)

NODE_VARIABLES = (
    Variable("vm_hypervisor", NODE, list_of(text), "A hypervisor, or a list or group to spread over. A VM that exists "
             "elsewhere needs a move. `none` is [a machine that is no VM](bare-machines.md).", [], "all hypervisors"),
    Variable("vm_state", NODE, choice("running", "stopped", "absent"), "`running`, `stopped` or `absent`.", "running"),
    Variable("vm_name", NODE, values.identifier, "The VM's name on the hypervisor.", default_doc="the inventory name"),
    Variable("vm_hostname", NODE, values.hostname, "The guest's hostname, and its name in Kubernetes.",
             default_doc="the inventory name"),
    Variable("vm_id", NODE, integer(100, 999_999_999), "Proxmox's VMID.", default_doc="the next free one"),
    Variable("vm_description", NODE, _description, "Free text, shown by the hypervisor.", ""),
    Variable("vm_tags", NODE, list_of(matching(r"[a-z0-9_][a-z0-9_+.-]*", "a tag; use letters, digits, '-', '_', '+' "
             "or '.'", lower=True)), "Tags, on Proxmox.", []),
    Variable("vm_image", NODE, _image, "A catalogue name, or a map with one of `url` (also a path on the controller), "
             "`iso`, `template` and `volume`. Optional: `checksum`, a digest or the URL of a list; `full_clone`, for a "
             "template.", default_doc="`debian-13`, or `talos`"),
    Variable("vm_first_boot", NODE, choice("cloud-init", "ignition", "talos", "none"), "`cloud-init`, `ignition`, "
             "`talos`, or `none` for no seed and no login.",
             default_doc="what the image or distribution needs"),
    Variable("vm_arch", NODE, _arch, "`x86_64` or `aarch64`, on libvirt. Another than the host's is emulated.",
             default_doc="the hypervisor's"),
    Variable("vm_cpus", NODE, integer(1, 1024), "Virtual CPUs, in all.", 2),
    Variable("vm_cpu_sockets", NODE, integer(1, 16), "The sockets over which the CPUs are divided.", 1),
    Variable("vm_cpu_type", NODE, text, "`host`, or a CPU model that the hypervisor knows.", "host"),
    Variable("vm_memory", NODE, values.size(MIB, 128 * MIB, 16 * TIB), "Memory. A bare number is MiB.", "2G"),
    Variable("vm_disk", NODE, _disk_size, "The root disk's size. A bare number is GiB.", "20G"),
    Variable("vm_storage", NODE, values.identifier, "The pool or storage for the node's disks.",
             default_doc="the hypervisor's"),
    Variable("vm_disk_options", NODE, options(**_DISK_OPTIONS), "For the root disk: `bus` (`virtio`, `scsi`, `sata`), "
             "`cache`, `format`, `discard` (default true), `ssd`, `backup` (default true), `iothread`, and `wwn` (16 "
             "hex digits, in quotes).", {}),
    Variable("vm_extra_disks", NODE, map_of(_extra_disk, _part_name), "More disks by name, which is also the disk's "
             "serial: a size, or a map of `size`, `storage`, [`filesystem`, `mount`](addons.md#a-disk-for-storage) "
             "and the keys of `vm_disk_options`.", {}),
    Variable("vm_firmware", NODE, choice("bios", "uefi"), "`bios` or `uefi`.",
             default_doc="`bios`; `uefi` with Secure Boot and on arm64"),
    Variable("vm_secure_boot", NODE, boolean, "Secure Boot, with the vendors' keys; Talos enrols its own.", False),
    Variable("vm_tpm", NODE, boolean, "An emulated TPM 2.0.", False),
    Variable("vm_display", NODE, choice("none", "vnc"), "`none`, or `vnc` on the hypervisor's loopback.", "none"),
    Variable("vm_autostart", NODE, boolean, "Whether the VM starts with its hypervisor. A stopped one never does.",
             True),
    Variable("vm_guest_agent", NODE, boolean, "Whether the VM has a channel for the QEMU guest agent.", True),
    Variable("vm_devices", NODE, map_of(_device, _part_name), "Host devices by name, each with "
             "`pci` or `usb`: on libvirt `0000:01:00.0` or `046d:c52b`, on Proxmox a resource mapping. A PCI device "
             "may have `pcie` and `rombar`.", {}),
    Variable("vm_boot_timeout", NODE, integer(0, 86_400), "Seconds to wait for a node to answer. With 0, Kiln never "
             "logs in to it.", 600),
    _first_nic("network", "The first NIC's libvirt network."),
    _first_nic("bridge", "The first NIC's bridge. It wins over `vm_network`."),
    _first_nic("ip", "An IPv4 address, with a prefix unless the network gives one; `dhcp`; or `none`.", None, "`dhcp`"),
    _first_nic("gateway", "The IPv4 default route. Beside a `/32` address it may be in any network.", None,
               "the network's"),
    _first_nic("ip6", "An IPv6 address, `auto`, `dhcp` or `none`.", None, "`none`"),
    _first_nic("gateway6", "The IPv6 default route.", None, "the network's"),
    _first_nic("extra_ips", "More addresses, of either version. One in the NIC's own network needs no prefix.", []),
    _first_nic("routes", "More [routes](first-boot.md#routes), each with `to`, `via` and, if wanted, `metric`.", []),
    _first_nic("dns", "DNS servers.", [], "the network's, else the gateway"),
    _first_nic("dns_search", "DNS search domains.", [], "the network's"),
    _first_nic("mac", "The first NIC's MAC address, in quotes.", None, "derived, and stable"),
    _first_nic("vlan", "The first NIC's VLAN tag."),
    _first_nic("mtu", "The first NIC's MTU."),
    Variable("vm_nics", NODE, map_of(options(**NIC_OPTIONS), _part_name), "NICs by name, each with the keys above "
             "without `vm_`, and `model`, `firewall` and `queues`. With `vm_network` or `vm_bridge` they follow the "
             "first NIC, whose name is `primary`; without, the variables above fill in the first entry.", {}),
    Variable("vm_user", NODE, matching(r"[a-z_][a-z0-9_.-]{0,31}", "a user name; use lower-case letters and digits"),
             "The login, which gets sudo without a password.", default_doc="`kiln`; `core` with Ignition"),
    Variable("vm_ssh_keys", NODE, ssh_keys, "Public keys, as text or paths. Kiln adds the cluster's own.", []),
    Variable("vm_password_hash", NODE, _password_hash, "The login's password, for the console, as a crypt hash."),
    Variable("vm_user_data", NODE, documents, "Your own user-data, in any of cloud-init's formats, as data, text or a "
             "path. It is [merged with Kiln's](first-boot.md#cloud-init).", []),
    Variable("vm_ignition", NODE, documents, "Your own [Ignition or Butane](first-boot.md#ignition-and-butane) config, "
             "given in the same way. Butane needs the program `butane`.", []),
    Variable("node_labels", NODE, _labels, "Kubernetes labels.", {}),
    Variable("node_taints", NODE, list_of(_taint), "Kubernetes taints, as `key=value:Effect`.", []),
)
# fmt: on
