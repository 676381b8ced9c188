"""Compares what a node was built from with the inventory, and holds back what only `replace` may change."""

from __future__ import annotations

import re
from dataclasses import replace

from ...module_utils.changes import Change, Kind
from ..firstboot.seed import SSH_FIRST_BOOTS, user_inputs
from ..inventory.specs import NicSpec, NodeSpec, nic_variable
from ..model.provenance import Built
from ..state.secrets import Secrets

_ADDRESSES = ("mac", "ip", "ip6", "guest_vlan", "extra_ips")
_ROUTING = ("gateway", "gateway6", "routes")
_RESOLVING = ("dns", "dns_search")
_EDITED = ("as built", "as in the inventory")  # The mark holds only a digest.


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
        epoch=node.epoch,
    )


def was_built_with(secrets: Secrets, built: Built, node: NodeSpec) -> bool | None:
    """By the digests and MACs that follow from the seed. None where edits of the inventory could explain it all."""
    wanted = built_from(with_macs(node, None, secrets), secrets)
    had = {nic.name: nic.mac or "" for nic in built.nics}
    derived = [
        had[nic.name] == made.mac
        for nic, made in zip(node.nics, wanted.nics, strict=True)
        if not nic.mac and re.match(r"52:(?!54:00)", had.get(nic.name, ""))
    ]
    if any(derived) or built.image == wanted.image or built.config in (wanted.config, secrets.digest([])):
        return True
    return False if derived else None


def rebuild_changes(built: Built, wanted: Built, node: NodeSpec) -> list[Change]:
    """Each is named after the variable that changed."""

    def variable(nic: NicSpec, key: str) -> str:
        return nic_variable(node, nic, key.removeprefix("guest_"))

    pairs = [
        ("vm_first_boot", built.first_boot, wanted.first_boot),
        ("vm_secure_boot", str(built.secure_boot).lower(), str(wanted.secure_boot).lower()),
    ]
    if built.image != wanted.image:
        pairs.append(("vm_image", *_EDITED))
    # Two kinds of config always differ, and vm_first_boot says so.
    if built.config != wanted.config and built.first_boot == wanted.first_boot:
        pairs.append(("vm_ignition" if wanted.first_boot == "ignition" else "vm_user_data", *_EDITED))
    # An adopted guest's login is whatever it had, unless the inventory names one.
    if wanted.first_boot in SSH_FIRST_BOOTS and (node.settings["vm_user"] or not built.adopted):
        pairs.append(("vm_user", built.user, wanted.user))
    before = {nic.name: nic for nic in built.nics}
    for nic in wanted.nics:
        if nic.name in before:
            keys = _fixed(built, node, before[nic.name], nic)
            pairs += [(variable(nic, key), before[nic.name].show(key), nic.show(key)) for key in keys]
        elif _is_seeded(built) and not is_reconfigurable(built, node):
            pairs += [(variable(nic, key), "none", nic.show(key)) for key in ("ip", "ip6", "extra_ips")]
    if _is_seeded(built):
        pairs.append(("vm_hostname", built.hostname, wanted.hostname))
        if (lifeline := built.lifeline).name not in {nic.name for nic in wanted.nics}:
            pairs += [(variable(lifeline, key), lifeline.show(key), "none") for key in ("ip", "ip6")]
    return [Change(field, old, new, Kind.REBUILD) for field, old, new in pairs if old != new]


def as_built(node: NodeSpec, built: Built) -> NodeSpec:
    """The spec with everything that needs a rebuild at the value that the guest really has."""
    before = {nic.name: nic for nic in built.nics}

    def held(nic: NicSpec) -> NicSpec:
        old = before.get(nic.name, nic)
        differs = any(getattr(old, key) != getattr(nic, key) for key in _fixed(built, node, old, nic))
        return replace(old, mtu=nic.mtu) if differs else nic

    nics = list(map(held, node.nics))
    if _is_seeded(built) and (lifeline := built.lifeline).name not in {nic.name for nic in nics}:
        nics.insert(0, lifeline)
    return replace(
        node,
        first_boot=built.first_boot,
        user=built.user,
        hostname=built.hostname if _is_seeded(built) else node.hostname,
        secure_boot=built.secure_boot,
        firmware="uefi" if built.secure_boot else node.firmware,
        nics=tuple(nics),
        epoch=built.epoch,
    )


def rewired(built: Built, node: NodeSpec) -> Built:
    """Follow a NIC to another bridge or VLAN, so that holding it back later does not move it again."""
    spec = as_built(node, built)
    if not _is_seeded(built):
        return replace(built, hostname=spec.hostname, nics=spec.nics)
    current = {nic.name: nic for nic in spec.nics}
    # The rest stays as the seed has it. What was changed in the guest since, the guest itself remembers.
    seeded = (*_ROUTING, *_RESOLVING, "mtu")
    nics = (
        replace(current[nic.name], **{key: getattr(nic, key) for key in seeded})
        for nic in built.nics
        if nic.name in current
    )
    return replace(built, nics=tuple(nics))


def is_reconfigurable(built: Built, node: NodeSpec) -> bool:
    """Whether Kiln wrote the guest's network settings, and can reach it to write others."""
    return _is_seeded(built) and not (built.adopted or node.bare) and bool(node.boot_timeout)


def _is_seeded(built: Built) -> bool:
    """Without a seed, a rebuild would tell the guest no name or address, so none of them asks for one."""
    return built.first_boot != "none"


def _fixed(built: Built, node: NodeSpec, old: NicSpec, new: NicSpec) -> tuple[str, ...]:
    """The options of the NIC that only a rebuild can change."""
    if not _is_seeded(built):
        return ("mac",)
    if not is_reconfigurable(built, node) or any(getattr(old, key) != getattr(new, key) for key in _ADDRESSES):
        return (*_ADDRESSES, *_ROUTING, *_RESOLVING)
    # A guest without SSH reads its seed at every boot, and so keeps those routes.
    keeps_routes = built.first_boot not in SSH_FIRST_BOOTS and not set(old.all_routes) <= set(new.all_routes)
    return _ROUTING if keeps_routes else ()
