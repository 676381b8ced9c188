"""Linux bridges and VLAN interfaces on a node, compared. Pure."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ..changes import Change, Kind, creation, deletion
from ..marks import Mark
from . import properties
from .topology import Interfaces, faults

INTERFACE_OPTIONS: dict[str, dict[str, Any]] = {
    "name": {"type": "str"},
    "state": {"type": "str", "choices": ["present", "absent", "released"]},
    "type": {"type": "str", "choices": ["bridge", "vlan"]},
    "ports": {"type": "list", "elements": "str"},
    "vlan_aware": {"type": "bool"},
    "parent": {"type": "str"},
    "vlan": {"type": "int"},
    "cidr": {"type": "str"},
    "cidr6": {"type": "str"},
    "mtu": {"type": "int"},
}
_COMMENT_PREFIX = "kiln "


@dataclass(frozen=True)
class Network:
    """A node's interfaces, with the edits that are staged but not applied."""

    interfaces: Interfaces
    diff: str = ""

    def is_owned(self, name: str, owner: str) -> bool:
        return _claims(self.interfaces.get(name, {}).get("comments", ""), name, owner)

    def edited(self) -> dict[str, list[str]]:
        """The added and removed lines, by interface. Those whose interface the diff does not show are under ''."""
        edits: dict[str, list[str]] = {}
        name = ""
        for line in self.diff.splitlines()[2:]:
            if header := re.match(r".(?:auto|iface|allow-\S+) (\S+)", line):
                name = header[1]
            elif line.startswith("@@"):
                name = ""
            text = line[1:].strip()
            # The first edit also makes Proxmox put its own comments at the top of the file.
            if line[:1] in ("+", "-") and text and (name or not text.startswith("#")):
                edits.setdefault(name, []).append(text)
        # And it writes down the NICs that the file lacked.
        return {name: lines for name, lines in edits.items() if not self._is_bare_nic(name, lines)}

    def _is_bare_nic(self, name: str, lines: list[str]) -> bool:
        entry = self.interfaces.get(name, {})
        return bool(entry.get("type") == "eth" or entry.get("exists")) and lines == [f"iface {name} inet manual"]

    def bears_mark(self, name: str, owner: str) -> bool:
        """Whether it is the owner's, even if its removal is staged."""
        return self.is_owned(name, owner) or any(_claims(line[1:], name, owner) for line in self.edited().get(name, ()))

    def edited_by_others(self, owner: str) -> list[str]:
        return [name or "an interface" for name in self.edited() if not self.bears_mark(name, owner)]


@dataclass
class Edit:
    name: str
    method: str = ""  # Empty if there is nothing to stage.
    parameters: dict[str, str] = field(default_factory=dict)
    changes: list[Change] = field(default_factory=list)

    def applied_to(self, interfaces: Interfaces) -> Interfaces:
        others = {name: entry for name, entry in interfaces.items() if name != self.name}
        if self.method == "DELETE":
            return others
        entry = {**interfaces.get(self.name, {}), **self.parameters}
        removed = self.parameters.get("delete", "").split(",")
        return {**others, self.name: {key: value for key, value in entry.items() if key not in removed}}


def _claims(comment: str, name: str, owner: str) -> bool:
    mark = Mark.loads(comment.strip().removeprefix(_COMMENT_PREFIX), owner)
    return mark is not None and mark.claims(owner, name)


def kind_of(item: Mapping[str, Any]) -> str:
    return item.get("type") or ("vlan" if "." in item["name"] or item.get("parent") else "bridge")


def _settings(item: Mapping[str, Any]) -> dict[str, str]:
    """An empty value is a setting that must not be there."""
    settings = {"autostart": True, **{key: item.get(key) for key in ("cidr", "cidr6", "mtu")}}
    if kind_of(item) == "bridge":
        settings.update(bridge_ports=" ".join(item.get("ports") or ()), bridge_vlan_aware=item.get("vlan_aware"))
    elif item.get("parent"):
        # Proxmox reports the tag that a name like vlan20 implies as if it had been set.
        settings.update({"vlan-raw-device": item["parent"], **({"vlan-id": item["vlan"]} if item.get("vlan") else {})})
    return {key: properties.as_text(value or "") for key, value in settings.items()}


def plan(items: Iterable[Mapping[str, Any]], network: Network, owner: str, in_use: Collection[str] = ()) -> list[Edit]:
    """One edit for each item, in an order in which Proxmox accepts every one."""
    edits = [_compare(item, network, owner, in_use) for item in items]
    ordered, waiting = [edit for edit in edits if not edit.method], [edit for edit in edits if edit.method]
    state = network.interfaces

    def new_faults(edit: Edit) -> list[str]:
        return sorted(faults(edit.applied_to(state)) - faults(state))

    while ready := next((edit for edit in waiting if not new_faults(edit)), None):
        state = ready.applied_to(state)
        waiting.remove(ready)
        ordered.append(ready)
    # An interface that others rest on stays, like one that a VM uses.
    stuck = [Edit(e.name) if e.method == "DELETE" else _refusal(e.name, new_faults(e)[0]) for e in waiting]
    return [*ordered, *stuck]


def _refusal(name: str, advice: str) -> Edit:
    return Edit(name, changes=[Change(f"interface {name}", "as it is", "changed", Kind.REFUSED, advice=advice)])


def _compare(item: Mapping[str, Any], network: Network, owner: str, in_use: Collection[str]) -> Edit:
    edit = _staged_edit(item, network, owner, in_use)
    if not edit.changes and edit.name in network.edited() and network.bears_mark(edit.name, owner):
        edit.changes.append(Change(f"interface {edit.name}", "staged", "applied"))
    if edit.changes and (others := network.edited_by_others(owner)):
        advice = (
            f"someone's edits of {', '.join(others)} are pending, and would be applied too; "
            "apply or revert them under the node's System > Network"
        )
        return _refusal(edit.name, advice)
    return edit


def _staged_edit(item: Mapping[str, Any], network: Network, owner: str, in_use: Collection[str]) -> Edit:
    name, label = item["name"], f"interface {item['name']}"
    present, ours = network.interfaces.get(name), network.is_owned(name, owner)
    if item.get("state") == "absent":
        return Edit(name, "DELETE", changes=[deletion(label)]) if ours and name not in in_use else Edit(name)
    if item.get("state") == "released":
        return _release(name, present) if present and ours else Edit(name)
    settings = _settings(item)
    parameters = {key: value for key, value in settings.items() if value}
    parameters.update(type=kind_of(item), comments=_COMMENT_PREFIX + Mark(owner, name).dumps())
    if present is None:
        return Edit(name, "POST", {**parameters, "iface": name}, [creation(label, kind_of(item))])
    if not ours:
        advice = "it exists and lacks this cluster's mark; use it without declaring it, or choose another name"
        return Edit(name, changes=[Change(label, "someone else's", "ours", Kind.REFUSED, advice=advice)])
    differing = differences(item, present)
    if removed := [key for key in differing if not settings[key]]:
        parameters["delete"] = ",".join(removed)
    changes = [Change(f"{label} {key}", old or "none", settings[key] or "none") for key, old in differing.items()]
    return Edit(name, "PUT" if changes else "", parameters, changes)


def differences(item: Mapping[str, Any], present: Mapping[str, Any]) -> dict[str, str]:
    """The settings in which an interface is not as described, with their present values."""
    settings = _settings(item)
    before = {key: properties.as_text(present.get(key) or "") for key in settings}
    return {key: old for key, old in before.items() if set(old.split()) != set(settings[key].split())}


def _release(name: str, present: Mapping[str, Any]) -> Edit:
    # An edit that does not repeat an address turns it off.
    kept = {key: str(present[key]) for key in ("type", "cidr", "cidr6") if present.get(key)}
    return Edit(name, "PUT", {**kept, "delete": "comments"}, [Change(f"interface {name} mark", "ours", "none")])
