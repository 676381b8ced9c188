"""The files that configure a node at its first boot."""

from __future__ import annotations

from collections.abc import Mapping

from ...module_utils.errors import KilnError
from ...module_utils.serialise import dump_yaml
from ..inventory.documents import load_mapping
from ..inventory.problems import Problems
from ..inventory.specs import NodeSpec
from ..state.secrets import Secrets
from . import cloud_init, ignition
from .login import Login

SSH_FIRST_BOOTS = ("cloud-init", "ignition")


def check_first_boot(node: NodeSpec, problems: Problems) -> None:
    for kind, variable, documents, read in (
        ("cloud-init", "vm_user_data", node.user_data, cloud_init.read_layers),
        ("ignition", "vm_ignition", node.ignition, ignition.read_layers),
    ):
        if documents and node.first_boot != kind:
            problems.warn(node.name, variable, f"is not used, because the node boots with {node.first_boot}")
            continue
        try:
            read(documents)
        except KilnError as error:
            problems.add(node.name, variable, str(error))


def user_inputs(node: NodeSpec) -> object:
    """What the user wrote of the first-boot config, without its comments and layout."""
    if node.first_boot == "cloud-init":
        return cloud_init.read_layers(node.user_data)
    return [load_mapping(document) for document in node.ignition if node.first_boot == "ignition"]


def meta_data(node: NodeSpec, secrets: Secrets, generation: int) -> dict[str, str]:
    # A new instance id would make cloud-init start over, so it changes only with the root disk.
    return {"instance-id": f"{secrets.id}-{node.vm_name}-{generation}", "local-hostname": node.hostname}


def render_seed(node: NodeSpec, secrets: Secrets, meta: Mapping[str, str]) -> dict[str, str]:
    login = Login.of(node, secrets)
    if node.first_boot == "ignition":
        return {"ignition": ignition.ignition(node, login)}
    return {
        "user-data": cloud_init.user_data(node, login),
        "meta-data": dump_yaml(dict(meta)),
        "network-config": cloud_init.network_config(node),
    }
