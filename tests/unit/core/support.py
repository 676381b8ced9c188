"""Resolves inventories that are given as plain data."""

from pathlib import Path

from ansible_collections.kiln.cluster.plugins.plugin_utils.inventory.problems import Problems
from ansible_collections.kiln.cluster.plugins.plugin_utils.resolving.resolve import Source, resolve

KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoqKLsabgH5C9okWi0dh2l9GKJl me@laptop"
BASE = {
    "cluster_name": "lab",
    "cluster_distribution": "none",
    "vm_network": "lab",
    "libvirt_networks": {"lab": {"cidr": "192.168.150.0/24"}},
}


def resolved(groups, variables=None, folder=Path("/nonexistent"), **options):
    """`groups` maps each group to its hosts and their variables; `variables` are those of `all`."""
    groups = {"libvirt_hosts": {"local": {"ansible_connection": "local"}}, **groups}
    hosts = {name: {**BASE, **(variables or {}), **own} for group in groups.values() for name, own in group.items()}
    members = {"all": list(hosts), **{name: list(group) for name, group in groups.items()}}
    problems = Problems()
    return resolve(Source(members, hosts.__getitem__, folder, lambda host, text: text), problems, **options), problems


def node(folder=Path("/nonexistent"), **variables):
    """The spec of a single VM, `web`, which must be free of mistakes."""
    inventory, problems = resolved({"vms": {"web": {}}}, variables, folder)
    assert problems.errors == []
    return inventory.nodes["web"]


def mistake(folder=Path("/nonexistent"), **variables):
    """The one mistake that is found in the variables of a single VM, `web`."""
    (error,) = resolved({"vms": {"web": variables}}, folder=folder)[1].errors
    return error


def warning(variable, /, **variables):
    """The one warning for a single VM, `web`, which must be about this variable."""
    _, problems = resolved({"vms": {"web": variables}})
    (text,) = problems.warnings
    assert problems.errors == [] and text.startswith(f"web: {variable}: ")
    return text
