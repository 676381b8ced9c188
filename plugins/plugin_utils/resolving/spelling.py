"""Names that Kiln does not know: misspellings of its own are errors, and others that look like its own are warnings."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from difflib import SequenceMatcher, get_close_matches
from functools import cache

from ..inventory.problems import Problems

# What other tools call the same thing.
_SYNONYMS = {
    "vm_address": "vm_ip",
    "vm_cores": "vm_cpus",
    "vm_disk_size": "vm_disk",
    "vm_disks": "vm_extra_disks",
    "vm_mem": "vm_memory",
    "vm_memory_mb": "vm_memory",
    "vm_nameservers": "vm_dns",
    "vm_password": "vm_password_hash",
    "vm_ram": "vm_memory",
    "vm_vcpu": "vm_cpus",
}
# Names that people try, by what to use instead. They may be the user's own, so they are no more than warnings.
_INSTEAD = {
    "vm_image": "vm_template vm_template_id vm_clone vm_iso vm_os vm_box vm_image_url vm_base_image vm_distro",
    "vm_user_data": "vm_cloud_init vm_cloud_config vm_cloudinit vm_packages vm_timezone",
    "vm_ignition": "vm_butane",
    "vm_ssh_keys": "vm_authorized_keys vm_ssh_public_key vm_ssh_public_keys vm_ssh_authorized_keys",
    "vm_user": "vm_ssh_user",
    "vm_ip": "vm_ip_address vm_ipv4 vm_netmask vm_prefix",
    "vm_mac": "vm_mac_address",
    "vm_dns": "vm_dns_servers",
    "vm_nics": "vm_interfaces",
    "vm_cpus": "vm_cpu_cores vm_cpu_count",
    "vm_cpu_sockets": "vm_sockets",
    "vm_firmware": "vm_bios vm_uefi",
    "vm_autostart": "vm_onboot",
    "vm_storage": "vm_datastore",
    "vm_extra_disks": "vm_data_disks vm_volumes",
    "vm_hypervisor": "vm_node vm_host vm_target_node",
    "node_labels": "vm_labels k3s_labels k3s_node_labels talos_node_labels",
    "node_taints": "vm_taints k3s_taints k3s_node_taints talos_node_taints",
    "cluster_vip": "k3s_vip talos_vip kube_vip_address apiserver_endpoint",
    "cluster_endpoint": "k3s_endpoint talos_endpoint talos_cluster_endpoint api_endpoint",
    "cluster_api_names": "k3s_tls_san talos_cert_sans",
    "k3s_version or talos_kubernetes_version": "kubernetes_version k8s_version kube_version cluster_version",
    "k3s_config": "extra_server_args extra_agent_args server_config_yaml agent_config_yaml cluster_cidr cluster_cni",
    "talos_patches": "talos_config_patches talos_config talos_machine_config",
    "talos_schematic": "talos_schematic_id talos_image_id",
    "talos_kernel_args": "talos_extra_kernel_args talos_kernel_arguments talos_kernel_params",
    "talos_extensions": "talos_system_extensions",
}
_PLAUSIBLE = {name: instead for instead, names in _INSTEAD.items() for name in names.split()}
# The prefixes that are Kiln's, each with the variable that takes that subject's own settings.
_PASSED_ON = {
    "k3s": "k3s_config",
    "talos": "talos_patches",
    "proxmox": "proxmox_options",
    **dict.fromkeys(("vm", "cluster", "libvirt")),
}
_OWN = "If it is your own, list it in cluster_other_variables"


def check_spelling(
    host: str, layers: Mapping[str, Sequence[str]], known: frozenset[str], others: Collection[str], problems: Problems
) -> None:
    """`layers` has the host's variables by their names, each as it was written."""
    for name, (written, *_) in layers.items():
        prefix, _separator, rest = name.partition("_")
        if name in known or name in others:
            continue
        if name in _PLAUSIBLE:
            problems.warn(host, written, f"Kiln does not read it; use {_PLAUSIBLE[name]}. {_OWN}")
        elif likely := _likely_meant(name, known):
            problems.add(host, written, f"Kiln has no such variable; did you mean {likely}? {_OWN}")
        elif rest and prefix in _PASSED_ON:
            advice = f"such settings go in {_PASSED_ON[prefix]}" if _PASSED_ON[prefix] else "see docs/variables.md"
            problems.warn(host, written, f"Kiln does not read it; {advice}. {_OWN}")


@cache
def _likely_meant(name: str, known: frozenset[str]) -> str | None:
    if name.startswith("ansible_"):
        return None
    word = name.lower().replace("-", "_")
    if word in _SYNONYMS:
        return _SYNONYMS[word]
    prefix, _, rest = word.partition("_")
    for candidate in get_close_matches(word, known, cutoff=0.7):
        their_prefix, _, their_rest = candidate.partition("_")
        if (prefix == their_prefix and _alike(rest, their_rest)) or (
            rest == their_rest and _alike(prefix, their_prefix, 0.85)
        ):
            return candidate
    return None


def _alike(word: str, other: str, ratio: float = 0.8) -> bool:
    return sorted(word) == sorted(other) or SequenceMatcher(a=word, b=other).ratio() >= ratio
