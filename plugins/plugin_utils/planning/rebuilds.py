"""Compares what a node was built from with the inventory, and holds back what only `replace` may change."""

from __future__ import annotations

from dataclasses import replace

from ...module_utils.changes import Change, Kind
from ..firstboot.seed import SSH_FIRST_BOOTS, user_inputs
from ..inventory.specs import NicSpec, NodeSpec
from ..model.provenance import Built
from ..state.secrets import Secrets

_ADDRESSING = ("mac", "ip", "gateway", "ip6", "gateway6", "dns", "dns_search", "guest_vlan")


def with_macs(node: NodeSpec, built: Built | None, secrets: Secrets) -> NodeSpec:
    """A NIC keeps the MAC that it has. A new one's follows from its name, so no other NIC or node can change it."""
    known = {nic.name: nic.mac for nic in built.nics} if built else {}

    def derived(nic: NicSpec) -> str:
        return (b"\x52" + secrets.derive(f"mac:{node.vm_name}:{nic.name}")[:5]).hex(":")

    nics = tuple(replace(nic, mac=nic.mac or known.get(nic.name) or derived(nic)) for nic in node.nics)
    return replace(node, nics=nics)


def built_from(node: NodeSpec, secrets: Secrets) -> Built:
    checksum = node.image.checksum or ""
    # The address of a list says where to look, not what to expect.
    pinned = "" if "/" in checksum else checksum.rpartition(":")[2].lower()
    return Built(
        image=secrets.digest([node.image.written, pinned]),
        config=secrets.digest(user_inputs(node)),
        first_boot=node.first_boot,
        user=node.user,
        hostname=node.hostname,
        secure_boot=node.secure_boot,
        nics=node.nics,
    )


def rebuild_changes(built: Built, wanted: Built) -> list[Change]:
    has_login = wanted.first_boot in SSH_FIRST_BOOTS
    pairs = [
        ("image", f"digest {built.image}", f"digest {wanted.image}"),
        ("first boot", built.first_boot, wanted.first_boot),
        ("first-boot config", f"digest {built.config}", f"digest {wanted.config}"),
        ("user", built.user if has_login else "", wanted.user if has_login else ""),
        ("hostname", built.hostname, wanted.hostname),
        ("secure boot", str(built.secure_boot).lower(), str(wanted.secure_boot).lower()),
    ]
    before = {nic.name: nic for nic in built.nics}
    for nic in wanted.nics:
        if nic.name in before:
            pairs += [(f"{nic.name} {key}", _show(before[nic.name], key), _show(nic, key)) for key in _ADDRESSING]
        elif (nic.ip, nic.ip6) != ("none", "none"):
            pairs.append((f"{nic.name} address", "none", ", ".join(ip for ip in (nic.ip, nic.ip6) if ip != "none")))
    if (lifeline := built.lifeline).name not in {nic.name for nic in wanted.nics}:
        pairs.append((f"{lifeline.name} address", lifeline.ip, "none"))
    return [Change(field, old, new, Kind.REBUILD) for field, old, new in pairs if old != new]


def as_built(node: NodeSpec, built: Built) -> NodeSpec:
    """The spec with everything that needs a rebuild at the value that the guest really has."""
    before = {nic.name: nic for nic in built.nics}
    nics = [
        before[nic.name] if nic.name in before and _readdressed(before[nic.name], nic) else nic for nic in node.nics
    ]
    if (lifeline := built.lifeline).name not in {nic.name for nic in nics}:
        nics.insert(0, lifeline)
    return replace(
        node,
        first_boot=built.first_boot,
        user=built.user,
        hostname=built.hostname,
        secure_boot=built.secure_boot,
        firmware="uefi" if built.secure_boot else node.firmware,
        nics=tuple(nics),
    )


def rewired(built: Built, node: NodeSpec) -> Built:
    """Follow a NIC to another bridge or VLAN, so that holding it back later does not move it again."""
    current = {nic.name: nic for nic in as_built(node, built).nics}
    return replace(built, nics=tuple(current[nic.name] for nic in built.nics if nic.name in current))


def _readdressed(old: NicSpec, new: NicSpec) -> bool:
    return any(getattr(old, key) != getattr(new, key) for key in _ADDRESSING)


def _show(nic: NicSpec, key: str) -> str:
    value = getattr(nic, key)
    return (", ".join(value) if isinstance(value, tuple) else str(value or "")) or "none"
