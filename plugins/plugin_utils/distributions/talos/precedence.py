"""Takes Kiln's guesses out of its patch wherever the user's patches speak.

Coming later is enough for a single value to win. But Talos appends lists and takes their first match, and it refuses a
setting that is given in both its older and its newer form.
"""

from __future__ import annotations

import ipaddress
from collections.abc import Iterable
from typing import Any

from ...inventory.specs import NodeSpec
from .links import Link, links
from .network import Json, document
from .patch import nested
from .patches import DIRECTIVE, Patches, maps, title

_NODE_IP = "machine.kubelet.nodeIP.validSubnets"
_ETCD = "cluster.etcd.advertisedSubnets"
_TAINTS = "machine.kubelet.extraConfig.registerWithTaints"
_SELECTOR = "machine.install.diskSelector"
_OLD_RESOLVER = [f"machine.network.{key}" for key in ("nameservers", "searchDomains", "disableSearchDomain")]
_OLD_HOSTNAME = ("machine.network.hostname", "machine.features.stableHostname")
_DEFAULT_METRIC = 1024


def give_way(own: list[Json], spec: NodeSpec) -> list[Json]:
    """`own` is the result of `kiln_patch`, and is used up."""
    patches = Patches.of(spec)
    main, documents = own[0], {title(each): each for each in own[1:]}
    give_way_in_settings(main, patches)
    older = _resolver(documents, patches, spec) | _hostname(documents, patches, spec)
    _links(documents, patches, spec)
    if older:
        main["machine"] |= nested(older)["machine"]
    return [main, *documents.values()]


def give_way_in_settings(main: Json, patches: Patches) -> None:
    def drop(path: str, condition: object) -> None:
        parent, key = _parent(main, path)
        if condition and not patches.deletes(path):
            parent.pop(key, None)

    drop(_NODE_IP, _included(patches.entries(_NODE_IP)))
    drop(_ETCD, _included(patches.entries(_ETCD)) or patches.sets("cluster.etcd.subnet"))
    drop(_SELECTOR, patches.sets(_SELECTOR))
    drop("cluster.allowSchedulingOnControlPlanes", patches.sets("cluster.allowSchedulingOnMasters"))

    # Peers could not reach an etcd that advertises an address on which it does not listen.
    etcd, key = _parent(main, _ETCD)
    listening = _included(patches.entries("cluster.etcd.listenSubnets"))
    if key in etcd and listening and not any(_overlap(etcd[key][0], subnet) for subnet in listening):
        etcd[key] = listening

    # The API server refuses a Node that has a taint twice.
    config, key = _parent(main, _TAINTS)
    given = [(taint.get("key"), taint.get("effect")) for taint in maps(patches.entries(_TAINTS))]
    if key in config:
        config[key] = [taint for taint in config[key] if (taint["key"], taint["effect"]) not in given]

    # Kubernetes takes the issuer for the audience. Kiln's stays first, as running pods hold tokens for it.
    arguments, key = _parent(main, "cluster.apiServer.extraArgs.api-audiences")
    issuer = patches.last("cluster.apiServer.extraArgs.service-account-issuer")
    if isinstance(issuer, str) and arguments.get(key, issuer) != issuer:
        arguments[key] += f",{issuer}"


def _resolver(documents: dict[str, Json], patches: Patches, spec: NodeSpec) -> dict[str, Any]:
    """Returns Kiln's settings in the older form, if that is the one that the user writes."""
    own = documents.get("ResolverConfig")
    if own is None or patches.deletes("ResolverConfig"):
        return {}
    for option, key, old in (
        ("dns", "nameservers", _OLD_RESOLVER[0]),
        ("dns_search", "searchDomains", _OLD_RESOLVER[1]),
    ):
        new = "ResolverConfig.nameservers" if option == "dns" else "ResolverConfig.searchDomains.domains"
        if patches.sets(old, new) and not any(_is_written(spec, nic.name, option) for nic in spec.nics):
            own.pop(key, None)
    if not patches.sets(*_OLD_RESOLVER):
        return {}
    del documents["ResolverConfig"]
    kept = [server["address"] for server in own.get("nameservers", ())], own.get("searchDomains", {}).get("domains", ())
    return {
        path: rest
        for path, values in zip(_OLD_RESOLVER, kept, strict=False)
        if (rest := [value for value in values if value not in patches.entries(path)])
    }


def _hostname(documents: dict[str, Json], patches: Patches, spec: NodeSpec) -> dict[str, Any]:
    if not patches.sets(*_OLD_HOSTNAME):
        return {}
    if not patches.deletes("HostnameConfig"):
        documents["HostnameConfig"] = document("HostnameConfig") | {DIRECTIVE: "delete"}  # talosctl writes one too.
    return {_OLD_HOSTNAME[0]: spec.hostname}


def _links(documents: dict[str, Json], patches: Patches, spec: NodeSpec) -> None:
    said = list(links(patches, spec.nics))
    families = {
        ":" in gateway for link in said for gateway, metric in link.gateways if metric in (None, _DEFAULT_METRIC)
    }
    unwanted = [f"Layer2VIPConfig {link.vip}" for link in said if link.vip]
    for nic in spec.nics:
        name = nic.vlan_interface if nic.guest_vlan else f"nic-{nic.name}"
        if _leaves_dhcp(spec, nic.name, [link for link in said if [each.name for each in link.nics] == [nic.name]]):
            unwanted.append(f"DHCPv4Config {name}")
        link = documents[f"{'VLANConfig' if nic.guest_vlan else 'LinkConfig'} {name}"]
        ours = {"gateway": nic.gateway, "gateway6": nic.gateway6}
        guessed = [
            via
            for option, via in ours.items()
            if via and (":" in via) in families and not _is_written(spec, nic.name, option)
        ]
        if "routes" in link and not patches.deletes(f"{title(link)}.routes"):
            link["routes"] = [r for r in link["routes"] if "destination" in r or r["gateway"] not in guessed]
    for name in unwanted:
        if not patches.deletes(name):
            documents.pop(name, None)


def _leaves_dhcp(spec: NodeSpec, nic: str, said: list[Link]) -> bool:
    """Kiln finds a node that has no static address by its lease, so that one keeps DHCP."""
    static = any(link.is_static for link in said) and not any(link.dhcp for link in said)
    return static and spec.address is not None and not _is_written(spec, nic, "ip")


def _is_written(spec: NodeSpec, nic: str, option: str) -> bool:
    """Whether the NIC's option is the user's word, rather than a default or its network's."""
    short = nic == spec.nics[0].name and spec.settings[f"vm_{option}"]
    return bool(short or spec.settings["vm_nics"].get(nic, {}).get(option))


def _parent(tree: Json, path: str) -> tuple[Json, str]:
    *parents, key = path.split(".")
    for parent in parents:
        tree = tree.get(parent, {})
    return tree, key


def _included(subnets: Iterable[Any]) -> list[str]:
    """Exclusions alone, such as `!10.0.0.5/32`, select nothing, and so narrow Kiln's choice."""
    return [subnet for subnet in subnets if isinstance(subnet, str) and not subnet.startswith("!")]


def _overlap(ours: str, theirs: str) -> bool:
    try:
        return ipaddress.ip_network(ours).overlaps(ipaddress.ip_network(theirs, strict=False))
    except ValueError:
        return True  # talosctl names the mistake.
