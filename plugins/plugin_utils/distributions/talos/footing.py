"""An adopted node's footing: the part of its config that ties it to its disk, its links and its name.

Kiln writes these itself for a node that it builds. So an adopted one keeps its own, out of the inventory, until
`replace`, and no patch carries an old disk's or link's name over to a new node.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

from .links import INTERFACES
from .network import Json, document
from .patch import nested
from .patches import DIRECTIVE, Patches, maps, title

_SETTINGS = ("machine.install", "machine.network.hostname", "machine.features.stableHostname", INTERFACES)
_VIP = "Layer2VIPConfig"
_REWRITTEN_KINDS = ("HostnameConfig", "LinkAliasConfig", "LinkConfig", "DHCPv4Config", "DHCPv6Config", _VIP)
_LOST_KINDS = ("VLANConfig", "BondConfig", "BridgeConfig", "EthernetConfig")
_REWRITTEN_KEYS = ("interface", "deviceSelector", "addresses", "cidr", "routes", "dhcp", "vip", "ignore")
# What Kiln would guess for a node that it builds, and must not add to one that runs without.
GUESSES = ("machine.kubelet.nodeIP.validSubnets", "machine.kubelet.registerWithFQDN", "cluster.etcd.advertisedSubnets")


@dataclass(frozen=True)
class Footing:
    documents: Sequence[Json] = field(default=(), repr=False)
    link: str = ""  # The one that has the node's address.
    vip: str | None = None  # `cluster_vip`, if the node had it.

    @classmethod
    def of(cls, config: Sequence[Json], patches: Patches, link: str, vip: str | None) -> Footing:
        """Without what the patches say too, which Talos would append to it."""
        config = deepcopy(list(config))
        main = main_of(config)
        settings = {path: _pop(main, path) for path in _SETTINGS}
        held = vip if vip in vips_in([nested(settings), *config]) else None
        for key in ("image", "extraKernelArgs") if patches.sets("machine.install.extraKernelArgs") else ("image",):
            (settings["machine.install"] or {}).pop(key, None)
        named = [_identity(entry) for entry in maps(patches.entries(INTERFACES))]
        # A bare name keeps the entry's place in the list, for the patch to fill.
        settings[INTERFACES] = [_identity(e) if _identity(e) in named else e for e in maps(settings[INTERFACES])]
        tree = nested(settings)
        if settings["machine.features.stableHostname"] is False:
            tree.setdefault("machine", {})["features"] = {"stableHostname": False}
        patched = set(map(title, patches.documents)) - {"HostnameConfig"}
        others = [each for each in config if _is_footing(each) and title(each) not in patched]
        return cls([*filter(None, [tree]), *others], link, held)

    def with_vip(self, vip: str | None) -> list[Json]:
        if vip == self.vip:
            return list(self.documents)
        documents = [deepcopy(each) for each in self.documents if title(each) != f"{_VIP} {self.vip}"]
        for link in _links(documents):
            if link.get("vip", {}).get("ip", "") == self.vip:
                del link["vip"]
        return documents + ([document(_VIP, name=vip, link=self.link)] if vip else [])

    @property
    def losses(self) -> list[str]:
        """What no variable says, and a rebuilt node therefore lacks."""
        main = main_of(self.documents)
        keys = [(key, value) for entry in maps(_get(main, INTERFACES)) for key, value in entry.items()]
        keys += [("mtu", each["mtu"]) for each in self.documents if "mtu" in each]
        lost = [key for key, value in keys if value and key not in _REWRITTEN_KEYS and (key, value) != ("mtu", 1500)]
        lost += [title(each) for each in self.documents if each.get("kind") in _LOST_KINDS]
        lost += [f"the VIP {vip}" for vip in vips_in(self.documents) if vip != self.vip]
        lost += [key for key in ("extraKernelArgs", "extensions") if _get(main, f"machine.install.{key}")]
        return list(dict.fromkeys(lost))


def clearing(patches: Patches) -> list[Json]:
    """Takes out of talosctl's config what a footing replaces. Talos deletes nothing twice."""
    delete = {DIRECTIVE: "delete"}
    hostname = [] if patches.deletes("HostnameConfig") else [document("HostnameConfig") | delete]
    return [{"machine": {"install": delete}}, *hostname]


def without_footing(config: Sequence[Json]) -> list[Json]:
    """What outlasts `replace`. That includes the links that need no NIC, such as WireGuard's."""
    config = deepcopy(list(config))
    main = main_of(config)
    taken = {path: _pop(main, path) for path in _SETTINGS}
    entries = maps(taken[INTERFACES])
    if virtual := [e for e in entries if e.get("wireguard") or e.get("dummy") or e.get("interface") == "lo"]:
        main["machine"]["network"]["interfaces"] = virtual
    return [each for each in config if not _is_footing(each)]


def is_footing_or_guess(path: str) -> bool:
    return path.startswith((*_SETTINGS, *GUESSES)) or re.split(r"[ .]", path)[0] in (*_REWRITTEN_KINDS, *_LOST_KINDS)


def vips_in(config: Sequence[Json]) -> list[str]:
    older = [str(link["vip"]["ip"]) for link in _links(config) if link.get("vip", {}).get("ip")]
    return older + [str(each["name"]) for each in config if each.get("kind") == _VIP]


def main_of(config: Sequence[Json]) -> Json:
    return next((each for each in config if "kind" not in each), {})


def _links(config: Sequence[Json]) -> Iterator[Json]:
    for entry in maps(_get(main_of(config), INTERFACES)):
        yield from (entry, *maps(entry.get("vlans")))


def _is_footing(each: Json) -> bool:
    return each.get("kind") in (*_REWRITTEN_KINDS, *_LOST_KINDS) and each.get("name") != "lo"


def _identity(entry: Json) -> Json:
    return {key: entry[key] for key in ("interface", "deviceSelector") if entry.get(key)}


def _get(tree: Json, path: str) -> Any:
    for key in path.split("."):
        tree = tree.get(key) or {}
    return tree


def _pop(tree: Json, path: str) -> Any:
    parent, _dot, key = path.rpartition(".")
    return _get(tree, parent).pop(key, None)
