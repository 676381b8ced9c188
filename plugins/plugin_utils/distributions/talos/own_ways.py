"""Kiln's patch for the nodes whose disk and network it did not choose: adopted ones, and machines that are no VMs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ....module_utils.errors import KilnError
from ...inventory.specs import ClusterSpec, NodeSpec, Role
from .disks import INSTALL_DISK, choose_disk
from .footing import GUESSES, Footing, clearing
from .hardware import BY_KILN, Hardware
from .links import links
from .network import Json, document, node_subnets
from .node import Running
from .patch import kiln_patch
from .patches import BadConfig, Patches
from .precedence import give_way, give_way_in_settings


def adopted_patches(
    cluster: ClusterSpec,
    spec: NodeSpec,
    versions: Mapping[str, str],
    more: Mapping[str, Any],
    footing: Footing,
    running: Running | None,
) -> list[list[Json]]:
    settings = {**more, **dict.fromkeys([*GUESSES, "machine.install.disk", "machine.install.diskSelector"])}
    if running:  # Its images may be from a mirror, and the installer's is often older than what it runs.
        settings |= {f"{section}.image": image for section, image in running.active.images.items()}
        settings["machine.install.image"] = running.active.installer
    vip = cluster.vip if spec.role is Role.CONTROL_PLANE else None
    main = kiln_patch(replace(cluster, vip=vip if vip != footing.vip else None), spec, versions, settings)[0]
    give_way_in_settings(main, Patches.of(spec))
    return [clearing(Patches.of(spec)), footing.with_vip(vip), [main]]


def bare_patch(
    cluster: ClusterSpec,
    spec: NodeSpec,
    versions: Mapping[str, str],
    more: Mapping[str, Any],
    hardware: Hardware | None,
    running: Running | None,
) -> list[Json]:
    """It has no document for a link, since any such would end Talos's DHCP on all the others."""
    is_server, subnets = spec.role is Role.CONTROL_PLANE, node_subnets(spec.nics)
    settings = {
        **more,
        "machine.nodeAnnotations": {**more["machine.nodeAnnotations"], BY_KILN: "true"},
        "machine.install.disk": install_disk(spec, hardware, running),
        "machine.kubelet.nodeIP.validSubnets": subnets,
        "cluster.etcd.advertisedSubnets": is_server and subnets[:1],
    }
    unwired = replace(spec, nics=())
    own = give_way(kiln_patch(cluster, unwired, versions, settings), unwired)
    if is_server and cluster.vip and all(link.vip != cluster.vip for link in links(Patches.of(spec), ())):
        own.append(document("Layer2VIPConfig", name=cluster.vip, link=(hardware and hardware.link) or "eth0"))
    return own


def install_disk(spec: NodeSpec, hardware: Hardware | None, running: Running | None) -> str:
    """Always a path: the installer runs in the boot in which the disks were listed, so their names hold."""
    wanted = spec.settings[INSTALL_DISK]
    if running:
        return str(running.active.settings.get("machine.install.disk", ""))
    if hardware and hardware.disks is not None:
        try:
            return choose_disk(wanted, hardware.disks, hardware.system_disk).path
        except KilnError as error:
            raise BadConfig(INSTALL_DISK, str(error)) from None
    return wanted if isinstance(wanted, str) else "/dev/to-be-selected"
