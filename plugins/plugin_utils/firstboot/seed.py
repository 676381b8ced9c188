"""The files that configure a node at its first boot."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress

from ...module_utils.errors import KilnError
from ...module_utils.serialise import dump_yaml
from ..inventory.documents import load_mapping
from ..inventory.problems import Problems
from ..inventory.specs import Document, NodeSpec
from ..state.secrets import Secrets
from . import butane, cloud_init, ignition
from .checks import first_boot_doubts
from .doubt import Weight
from .login import Login
from .network_config import network_config

SSH_FIRST_BOOTS = ("cloud-init", "ignition")

_COMPARED_AS_TEXT = ("#!", "#cloud-boothook", "#include", "## template: jinja")


def check_first_boot(node: NodeSpec, problems: Problems) -> None:
    for variable, (message, weight) in first_boot_doubts(node):
        stops = weight is Weight.UNUSABLE or (weight is Weight.LOCKS_OUT and node.boot_timeout)
        (problems.add if stops else problems.warn)(node.name, variable, message)


def user_inputs(node: NodeSpec) -> object:
    """What the user wrote of the first-boot config, without its comments and layout.

    Marks hold a digest of this, so it must stay the same for every input that a release has accepted.
    """
    if node.first_boot == "cloud-init":
        return list(map(_written, node.user_data))
    documents = node.ignition if node.first_boot == "ignition" else ()
    return [*map(load_mapping, documents), *filter(None, map(butane.local_files, documents))]


def _written(document: Document) -> object:
    if not document.text.lstrip().startswith(_COMPARED_AS_TEXT):
        with suppress(KilnError):
            return load_mapping(document)
    return document.text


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
        "network-config": network_config(node),
    }
