"""A node's network: edits are staged in one file that everyone shares."""

import copy
import difflib
import re

from .. import properties
from ..errors import ApiError, bad_parameters
from ..routing import route

NETWORK = "/nodes/{node}/network"
NUMBERS = ("autostart", "bridge_vlan_aware")


def _interfaces_file(interfaces):
    lines = []
    for name, settings in sorted(interfaces.items()):
        lines += [f"auto {name}"] if settings.get("autostart") == "1" else []
        lines.append(f"iface {name} inet {'static' if 'cidr' in settings else 'manual'}")
        options = {key: value for key, value in settings.items() if key not in ("type", "autostart", "comments")}
        lines += [f"\t{key.replace('cidr', 'address').replace('_', '-')} {value}" for key, value in options.items()]
        lines += [*(f"#{comment}" for comment in settings.get("comments", "").splitlines()), ""]
    return lines


def _current(node):
    return node.interfaces if node.staged_interfaces is None else node.staged_interfaces


@route("GET", NETWORK)
def listing(call):
    node, kind = call.node, call.parameters.get("type")
    files = (_interfaces_file(node.interfaces), _interfaces_file(_current(node)))
    if diff := list(
        difflib.unified_diff(*files, "/etc/network/interfaces", "/etc/network/interfaces.new", lineterm="")
    ):
        call.extra = {"changes": "\n".join(diff) + "\n"}
    entries = []
    for name, settings in _current(node).items():
        is_bridge = settings["type"] == "bridge"
        if is_bridge and not call.token.has(f"/sdn/zones/localnetwork/{name}", "SDN.Audit", "SDN.Use"):
            continue
        if kind in (None, settings["type"]) or (is_bridge and kind.startswith("any_")):
            entry = {key: int(value) if key in NUMBERS else value for key, value in settings.items() if value != "0"}
            if implied := re.fullmatch(r"(?:vlan|\w+\.)(\d+)", name):
                entry["vlan-id"] = implied[1]
            if "comments" in entry:
                entry["comments"] = entry["comments"].rstrip("\n") + "\n"
            entries.append({**entry, "iface": name, **({"active": 1} if name in node.interfaces else {})})
    return entries


def _editable(call):
    call.token.need(f"/nodes/{call.node.name}", "Sys.Modify")
    return copy.deepcopy(_current(call.node))


def _stage(call, interfaces, name):
    settings = interfaces[name]
    others = {other: theirs for other, theirs in interfaces.items() if other != name}
    for port in properties.split_list(settings.get("bridge_ports")):
        if port.partition(".")[0] not in interfaces:
            raise ApiError(f"bridge '{name}' - unable to find bridge port '{port}'")
        for other, theirs in others.items():
            if port in properties.split_list(theirs.get("bridge_ports")):
                raise bad_parameters({"bridge_ports": f"{port} is already used on interface '{other}'."})
    if settings["type"] == "vlan":
        parent = name.partition(".")[0] if "." in name else settings.get("vlan-raw-device")
        if parent is None:
            raise ApiError(f"{name} : missing vlan-raw-device option")
        if "." not in name and not re.fullmatch(r"vlan\d+", name) and "vlan-id" not in settings:
            raise ApiError(f"{name} : missing vlan-id option")
        if parent not in interfaces:
            raise ApiError(f"vlan '{name}' - unable to find parent '{parent}'")
    call.node.staged_interfaces = interfaces


@route("POST", NETWORK)
def create(call):
    interfaces, settings = _editable(call), dict(call.parameters)
    name = settings.pop("iface")
    if name in interfaces:
        raise bad_parameters({"iface": "interface already exists"})
    _stage(call, {**interfaces, name: settings}, name)


def _existing(call):
    interfaces = _editable(call)
    if call.where["iface"] not in interfaces:
        raise bad_parameters({"iface": "interface does not exist"})
    return interfaces, call.where["iface"]


@route("PUT", NETWORK + "/{iface}")
def update(call):
    interfaces, name = _existing(call)
    # Addresses that are not sent again are dropped.
    doomed = ["delete", *properties.split_list(call.parameters.get("delete"))]
    kept = {key: value for key, value in interfaces[name].items() if key not in ("cidr", "cidr6")}
    interfaces[name] = {key: value for key, value in {**kept, **call.parameters}.items() if key not in doomed}
    _stage(call, interfaces, name)


@route("DELETE", NETWORK + "/{iface}")
def delete(call):
    interfaces, name = _existing(call)
    del interfaces[name]
    call.node.staged_interfaces = interfaces


@route("PUT", NETWORK)
def apply(call):
    node = call.node
    _editable(call)

    def work(_):
        node.interfaces, node.staged_interfaces = _current(node), None

    return call.fork("srvreload", "networking", work)


@route("DELETE", NETWORK)
def discard(call):
    _editable(call)
    call.node.staged_interfaces = None
