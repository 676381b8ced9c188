"""Says a running Talos cluster in the inventory's words, and proves that they give each node the config that it has."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import urlsplit

from ....module_utils.errors import KilnError
from ....module_utils.serialise import dump_yaml
from ...inventory.problems import name_some
from ...inventory.specs import Document, NodeSpec, Role
from ...kubernetes.kubeconfig import API_PORT, api_url
from ...model.machine import Machine
from ...model.record import Records
from ...model.run import Run
from ...nodes.waiting import for_each
from ...providers.adoption import Description
from ...state.secrets import Secrets
from .access import Access, context_for_adopting
from .addressing import macs_of, nics_of
from .blueprint import Blueprint, as_built
from .edits import EVERYONES, OWN, ROLES, Edit, as_patches, edits_between, layer_of
from .factory import DISK_IMAGE, INSTALLER_ISO
from .finding import ENDPOINT, Found, learn_cluster, oldest_pins
from .footing import Footing, vips_in, without_footing
from .network import Json
from .patch import COMPONENTS
from .patches import BadConfig, Patches
from .schematic import EXTENSIONS, KERNEL_ARGS, PLAIN, SCHEMATIC, Schematic
from .talosctl import Talosctl
from .versions import KUBERNETES, TALOS, numbers
from .withheld import secrets_in, withhold

_NO_EXTENSIONS = ("schematic", "modules.dep")
_SCHEDULES = ("cluster.allowSchedulingOnControlPlanes", "cluster.allowSchedulingOnMasters")


@dataclass(frozen=True)
class Seen:
    found: Found
    nics: dict[str, Json]
    extensions: list[str]

    @property
    def addresses(self) -> list[str]:
        """The static ones."""
        listed = (nic.get(option, "") for nic in self.nics.values() for option in ("ip", "ip6"))
        return [address.partition("/")[0] for address in listed if "/" in address]


def describe(run: Run, machines: Sequence[Machine]) -> Description:
    described = Description()
    seen = _ask(run, machines, described.unexpressed)
    servers = [node for node in seen.values() if node.found.role is Role.CONTROL_PLANE]
    if not servers:
        described.unexpressed += [f"{name}: no server of its cluster answered; include one" for name in seen]
        return described
    described.roles = {name: node.found.role for name, node in seen.items()}
    described.nics = {name: node.nics for name, node in seen.items()}
    described.cluster = _cluster_variables(list(seen.values()), servers)
    described.nodes = {name: _node_variables(node) for name, node in seen.items()}
    members = [machine for machine in machines if machine.name in seen]
    blueprint = Blueprint(_as_adopted(run, members, seen, described.cluster))
    found = {name: replace(node.found, running=blueprint.normalised(node.found.running)) for name, node in seen.items()}
    specs = {name: as_built(machine) for name, machine in blueprint.run.machines.items()}
    edits = {name: _edits(blueprint, specs[name], node) for name, node in found.items()}
    secrets = {name: secrets_in(node.running.stored.documents) for name, node in found.items()}
    for name, node in found.items():
        own = "|".join(rf"(?<![\w.-]){re.escape(word)}(?![\w-])" for word in (node.hostname, *seen[name].addresses))
        layers: dict[str, list[Edit]] = {EVERYONES: [], ROLES: [], OWN: []}
        for edit in edits[name]:
            layer = layer_of(edit, name, edits, described.roles, own)
            source = name if layer == OWN else next(other for other in edits if edit in edits[other])
            layers[layer].append(replace(edit, value=withhold(edit.value, specs[source].vm_name, secrets[source])))
        described.cluster |= {EVERYONES: as_patches(shared)} if (shared := layers.pop(EVERYONES)) else {}
        described.nodes[name] |= {layer: as_patches(listed) for layer, listed in layers.items() if listed}
        described.unexpressed += [f"{name}: {line}" for line in _shortfalls(blueprint, specs[name], node, edits[name])]
    return described


def _ask(run: Run, machines: Sequence[Machine], unexpressed: list[str]) -> dict[str, Seen]:
    context = context_for_adopting(run)
    with Access(run, Talosctl.for_asking(run.cluster.settings), context) as access:

        def ask(machine: Machine) -> Seen:
            node = access.node(machine)
            found, macs = Found.at(node, machine), [nic.mac for nic in as_built(machine).nics if nic.mac]
            names = [each["metadata"]["name"] for each in node.specs("extensions")]
            extensions = [f"siderolabs/{name}" for name in names if name not in _NO_EXTENSIONS]
            return Seen(found, nics_of(node, macs, vips_in(found.running.active.documents)), extensions)

        _locate(access, machines, [*context.get("endpoints", ()), *context.get("nodes", ())])
        seen, errors = for_each("the Talos API", machines, ask)
    unexpressed += [f"{name}: is in no Talos group, because {error}" for name, error in errors.items()]
    clusters = Counter(node.found.cluster for node in seen.values())
    others = [name for name, node in seen.items() if node.found.cluster != clusters.most_common(1)[0][0]]
    unexpressed += [f"{name}: is a node of another Talos cluster; discover that one by itself" for name in others]
    return {name: node for name, node in seen.items() if name not in others}


def _locate(access: Access, machines: Sequence[Machine], hints: Sequence[str]) -> None:
    """A hypervisor does not see a static address. The talosconfig has some, and those nodes know of the others."""
    lost = {nic.mac: machine for machine in machines if not machine.address for nic in as_built(machine).nics}
    jumps = dict.fromkeys(machine.jump for machine in lost.values())
    queue = [(address, jump) for address in (*hints, *(m.address for m in machines if m.address)) for jump in jumps]
    tried, vips = set(), set()
    while queue and not all(machine.address for machine in machines):
        address, jump = route = queue.pop(0)
        if route in tried:
            continue
        tried.add(route)
        with suppress(KilnError):
            node = access.at(address, jump)
            vips |= set(vips_in(node.inspect().active.documents))
            queue += [(each, jump) for peer in node.specs("affiliates") for each in (peer["addresses"] or ())[:2]]
            own = [each["address"].partition("/")[0] for each in node.specs("addresses")]
            for mac in macs_of(node) & lost.keys() if address in own and address not in vips else ():
                lost[mac].address = lost[mac].address or address


def _cluster_variables(nodes: Sequence[Seen], servers: Sequence[Seen]) -> dict[str, Any]:
    config = servers[0].found.running.stored
    endpoint, vips = config.settings[ENDPOINT], vips_in(config.documents)
    host, port = urlsplit(endpoint).hostname or "", urlsplit(endpoint).port or 443
    vip = host if host in vips else next(iter(vips), None)
    implied = [vip] if vip else [address for server in servers for address in server.addresses[:1]]
    versions = [(each.found.running.talos, each.found.running.kubernetes) for each in nodes]
    variables = {
        TALOS: max((talos for talos, _ in versions), key=numbers),
        KUBERNETES: max((kubernetes for _, kubernetes in versions), key=numbers),
        "cluster_vip": vip,
        "cluster_endpoint": None if host in implied and port == API_PORT else api_url(host, port),
    }
    schedules = any(config.settings.get(path) for path in _SCHEDULES)
    return {name: value for name, value in variables.items() if value} | {
        "cluster_schedule_on_control_plane": schedules
    }


def _node_variables(node: Seen) -> dict[str, Any]:
    running = node.found.running
    variables: dict[str, Any] = {
        "vm_hostname": node.found.hostname,
        "vm_image": INSTALLER_ISO if running.secure_boot else DISK_IMAGE,
    }
    # The id follows from the order in which the extensions were listed.
    whole = {"customization": {"systemExtensions": {"officialExtensions": node.extensions}}}
    if running.schematic == PLAIN.id:
        return variables | ({EXTENSIONS: node.extensions} if node.extensions else {})
    if running.schematic == Schematic.of(node.extensions).id:
        return variables | {EXTENSIONS: sorted(node.extensions)}
    return variables | {SCHEMATIC: whole if running.schematic == Schematic.of(whole=whole).id else running.schematic}


def _as_adopted(run: Run, machines: Sequence[Machine], seen: Mapping[str, Seen], variables: Mapping[str, Any]) -> Run:
    """A run like the one that would follow `adopt`, but without patches."""
    servers = [node.found for node in seen.values() if node.found.role is Role.CONTROL_PLANE]
    kept, heritage = learn_cluster(run, servers)
    cluster = replace(
        run.cluster,
        vip=variables.get("cluster_vip"),
        endpoint=variables.get("cluster_endpoint"),
        api_names=(),
        schedule_on_control_plane=variables["cluster_schedule_on_control_plane"],
    )
    members = {}
    for machine in machines:
        spec, node = as_built(machine), seen[machine.name]
        nics = tuple(replace(nic, ip=node.nics.get(nic.mac or "", {}).get("ip", "none")) for nic in spec.nics)
        settings = {**spec.settings, EXTENSIONS: (), KERNEL_ARGS: (), SCHEMATIC: {}, "talos_patches": ()}
        spec = replace(spec, role=node.found.role, nics=nics, labels={}, taints=(), settings=settings)
        members[machine.name] = replace(machine, role=spec.role, spec=spec, built=None)
    adopted = replace(
        run,
        inventory=replace(run.inventory, cluster=cluster),
        known_secrets=heritage.stored_in(Secrets.mint(cluster.name), kept),
        machines=members,
        records=Records(),
    )
    adopted.remember(founded=True, facts=oldest_pins(servers).facts)
    return adopted


def _edits(blueprint: Blueprint, spec: NodeSpec, node: Found) -> list[Edit]:
    has = node.running.stored.documents
    vip = Footing.of(has, Patches.of(spec), node.link, blueprint.run.cluster.vip).vip
    base = blueprint.config(spec, node.running, footing=Footing(link=node.link, vip=vip))
    edits = edits_between(without_footing(base.documents), without_footing(has))
    return sorted(edits, key=lambda edit: (not edit.place.startswith("machine"), not edit.path))


def _shortfalls(blueprint: Blueprint, spec: NodeSpec, node: Found, edits: Sequence[Edit]) -> Iterator[str]:
    documents = tuple(Document("talos_patches", dump_yaml(patch)) for patch in as_patches(edits))
    spec, running = replace(spec, settings={**spec.settings, "talos_patches": documents}), node.running
    footing = Footing.of(running.stored.documents, Patches.of(spec), node.link, blueprint.run.cluster.vip)
    try:
        if differences := running.stored.differences(blueprint.config(spec, running, footing=footing)):
            yield f"no patch gives it {name_some(differences)}, so site.yml would change that; see adopt --check --diff"
    except BadConfig as error:
        yield f"its patches need mending before adopt: {error.reason}"
    if footing.losses:
        yield f"it keeps {', '.join(footing.losses)} only until replace; before that, say them in variables or patches"
    if running.active.differences(running.stored):
        yield "it has a staged config, which is the one in the patches; reboot it before adopt"
    if mirrored := [image for part, image in running.active.images.items() if not image.startswith(COMPONENTS[part])]:
        yield f"it keeps {name_some(mirrored)}, but new nodes use the makers' registries; give those a mirror"
    factory = blueprint.factory.installer("", "", secure_boot=False).rpartition("/nocloud")[0]
    if not running.active.installer.startswith((factory, "ghcr.io/siderolabs/installer")) and running.active.installer:
        yield f"upgrade would use {factory} in place of {running.active.installer}; check talos_factory_url"
