"""The variables of the Proxmox back end."""

from __future__ import annotations

from typing import Any

from ....module_utils.proxmox.api import parse_token, parse_url
from ....module_utils.proxmox.passthrough import check_options
from ...inventory import values
from ...inventory.specs import HypervisorSpec, NodeSpec
from ...inventory.values import Origin, boolean, choice, integer, list_of, map_of, matching, options, text
from ...inventory.variable import Scope, Variable

HYPERVISOR = Scope.HYPERVISOR
EITHER = Scope.HYPERVISOR | Scope.NODE

_interface = matching(r"[A-Za-z]\w{1,14}(\.\d+)?", "an interface's name; write it like vmbr1 or eno2.20")
_fingerprint = matching(
    r"[0-9a-f]{2}(:?[0-9a-f]{2}){31}", "a SHA-256 fingerprint; copy it from `pvenode cert info`", lower=True
)
_bridge = options(
    ports=list_of(_interface),
    vlan_aware=boolean,
    parent=_interface,
    vlan=integer(1, 4094),
    cidr=matching(r"[\d.]+/\d+", "an IPv4 address with its prefix; write it like 192.0.2.1/24"),
    cidr6=matching(r"[0-9a-f:]+/\d+", "an IPv6 address with its prefix; write it like fd00::1/64", lower=True),
    mtu=integer(1280, 65520),
)


def _url(value: Any, origin: Origin) -> str:
    return parse_url(text(value, origin)).geturl()


def _token(value: Any, origin: Origin) -> str:
    return parse_token(text(value, origin))[0]


def _options(value: Any, origin: Origin) -> dict[str, str]:
    return check_options(values.data(value, origin))


# fmt: off
VARIABLES = (
    Variable("proxmox_api_url", HYPERVISOR, _url, "The API of any node of the cluster, such as "
             "`https://pve1.example.org:8006`.", default_doc="`ansible_host` or the inventory name, on port 8006"),
    Variable("proxmox_api_token", HYPERVISOR, _token, "`user@realm!name=secret`, from Ansible Vault.",
             default_doc="required"),
    Variable("proxmox_node", HYPERVISOR, text, "The node's name in Proxmox.", default_doc="the short inventory name"),
    Variable("proxmox_ca_file", HYPERVISOR, values.existing_file, "The CA to trust, such as a copy of "
             "`/etc/pve/pve-root-ca.pem`.", default_doc="the system's"),
    Variable("proxmox_fingerprint", HYPERVISOR, _fingerprint, "The SHA-256 of the one certificate to trust."),
    Variable("proxmox_validate_certs", HYPERVISOR, boolean, "Whether the certificate is verified.", True),
    Variable("proxmox_storage", HYPERVISOR, values.identifier, "The storage for disks.", "local-lvm"),
    Variable("proxmox_file_storage", HYPERVISOR, values.identifier, "The storage for images and seeds.", "local"),
    Variable("proxmox_storage_concurrency", HYPERVISOR, integer(1, 8), "How many VMs may be creating disks on one "
             "storage at a time.", 4),
    Variable("proxmox_task_timeout", HYPERVISOR, integer(1, 86_400), "Seconds to wait for each Proxmox task.", 1800),
    Variable("proxmox_bridges", HYPERVISOR, map_of(_bridge, _interface), "Bridges and VLAN interfaces to create, by "
             "name: `ports`, `vlan_aware`, `cidr`, `cidr6`, `mtu`; for a VLAN that is not named like `eno2.20`, "
             "`parent` and `vlan`.", {}),
    Variable("proxmox_region", HYPERVISOR, values.identifier, "The region in meta-data and in the provider id.",
             default_doc="the cluster's name"),
    Variable("proxmox_seed", EITHER, choice("iso", "snippets"), "How first-boot data is delivered: `iso` needs only "
             "the token, `snippets` also Ansible's connection to the node.", default_doc="`iso`"),
    Variable("proxmox_pool", EITHER, matching(r"[\w.-]+(/[\w.-]+){0,2}", "a pool's name"), "The resource pool of the "
             "VMs, which must exist."),
    Variable("proxmox_ha", EITHER, boolean, "Whether the VMs are resources of the HA manager.",
             default_doc="left as it is"),
    Variable("proxmox_options", EITHER, _options, "VM options by their names in Proxmox, passed through. A node's "
             "add to its hypervisor's.", {}),
)
# fmt: on


def either(name: str, node: NodeSpec, hypervisor: HypervisorSpec) -> Any:
    return node.settings[name] or hypervisor.settings[name]


def node_name(hypervisor: HypervisorSpec) -> str:
    return str(hypervisor.settings["proxmox_node"] or hypervisor.name.partition(".")[0])


def connection(hypervisor: HypervisorSpec) -> dict[str, Any]:
    """The arguments that every Proxmox module takes."""
    settings = hypervisor.settings
    return {
        "api_url": settings["proxmox_api_url"] or _default_url(hypervisor),
        "api_token": settings["proxmox_api_token"],
        "ca_file": str(settings["proxmox_ca_file"]) if settings["proxmox_ca_file"] else None,
        "fingerprint": settings["proxmox_fingerprint"],
        "validate_certs": settings["proxmox_validate_certs"],
        "task_timeout": settings["proxmox_task_timeout"],
    }


def _default_url(hypervisor: HypervisorSpec) -> str:
    host = hypervisor.ssh[-1]
    return f"[{host}]" if ":" in host else host


def owner_tag(cluster_name: str) -> str:
    return f"kiln-{cluster_name}"
