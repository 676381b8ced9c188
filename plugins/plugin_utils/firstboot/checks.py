"""Names what a node's first boot would ignore, and what would keep Kiln out of it."""

from __future__ import annotations

from collections.abc import Iterator

from ...module_utils.errors import KilnError
from ...module_utils.images.catalogue import CATALOGUE
from ..inventory.specs import NodeSpec, nic_variable
from .accounts import is_system_account
from .cloud_checks import user_data_doubts
from .doubt import Doubt, Weight
from .ignition_checks import ignition_doubts

_CONFIGS = {"cloud-init": ("vm_user_data", user_data_doubts), "ignition": ("vm_ignition", ignition_doubts)}
_LOGIN_VARIABLES = ("vm_user", "vm_ssh_keys", "vm_password_hash")
_GUESTS_OPTIONS = ("gateway", "gateway6", "dns", "dns_search", "extra_ips", "routes")


def first_boot_doubts(node: NodeSpec) -> Iterator[tuple[str, Doubt]]:
    """Each with its variable."""
    boots = "has vm_first_boot: none" if node.first_boot == "none" else f"boots with {node.first_boot}"
    for variable in _unused(node):
        yield variable, Doubt(f"is not used, because the node {boots}")
    if node.first_boot not in _CONFIGS:
        return
    if (expected := _expected(node)) not in (None, node.first_boot):
        advice = f"unless yours reads {node.first_boot}, set vm_first_boot: {expected}"
        yield "vm_first_boot", Doubt(f"this image usually gets its login from {expected}; {advice}")
    if is_system_account(node):
        yield (
            "vm_user",
            Doubt(f"{node.user} is a system account, which cannot log in; choose another name", Weight.LOCKS_OUT),
        )
    variable, doubts = _CONFIGS[node.first_boot]
    try:
        yield from ((variable, doubt) for doubt in doubts(node))
    except KilnError as error:
        yield variable, Doubt(str(error), Weight.UNUSABLE)


def _unused(node: NodeSpec) -> Iterator[str]:
    variables = [variable for kind, (variable, _) in _CONFIGS.items() if kind != node.first_boot]
    if node.first_boot not in _CONFIGS:
        variables += _LOGIN_VARIABLES
    yield from (variable for variable in variables if node.settings[variable])
    for nic in node.nics if node.first_boot == "none" else ():
        yield from (nic_variable(node, nic, option) for option in _GUESTS_OPTIONS if getattr(nic, option))


def _expected(node: NodeSpec) -> str | None:
    if node.image.name in CATALOGUE:
        return CATALOGUE[node.image.name].first_boot
    name = node.image.written.rpartition("/")[2].lower()
    return "ignition" if "flatcar" in name or "coreos" in name else None
