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


def _with_nics(node):
    return {**{name: {"type": "eth"} for name in node.nics}, **_current(node)}


@route("GET", NETWORK)
def listing(call):
    node, kind = call.node, call.parameters.get("type")
    files = (_interfaces_file(node.interfaces), _interfaces_file(_current(node)))
    if diff := list(
        difflib.unified_diff(*files, "/etc/network/interfaces", "/etc/network/interfaces.new", lineterm="")
    ):
        call.extra = {"changes": "\n".join(diff) + "\n"}
    entries = []
    for name, settings in _with_nics(node).items():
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
    return copy.deepcopy(_with_nics(call.node))


def _stage(call, interfaces):
    """Every write checks the whole file."""
    bridged = {}
    for name, settings in interfaces.items():
        if settings["type"] == "vlan":
            _check_vlan(interfaces, name)
        for port in properties.split_list(settings.get("bridge_ports")):
            if bridged.setdefault(port, name) != name:
                raise bad_parameters({"bridge_ports": f"{port} is already used on interface '{bridged[port]}'."})
            _check_port(interfaces, name, port)
    call.node.staged_interfaces = interfaces


def _check_vlan(interfaces, name):
    settings = interfaces[name]
    parent = name.rpartition(".")[0] or settings.get("vlan-raw-device")
    if parent is None:
        raise ApiError(f"{name} : missing vlan-raw-device option")
    if "." not in name and not re.fullmatch(r"vlan\d+", name) and "vlan-id" not in settings:
        raise ApiError(f"{name} : missing vlan-id option")
    if parent not in interfaces:
        raise ApiError(f"vlan '{name}' - unable to find parent '{parent}'")
    _check_mtu(parent, interfaces[parent], name, settings)


def _check_port(interfaces, name, port):
    found = interfaces.get(port)
    if found is None and "." in port:
        found = {"type": "vlan", "mtu": interfaces.get(port.rpartition(".")[0], {}).get("mtu")}
    if found is None:
        raise ApiError(f"bridge '{name}' - unable to find bridge port '{port}'")
    if "cidr" in found or "cidr6" in found:
        raise ApiError(f"iface {port} - ip address can't be set on interface if bridged in {name}")
    _check_mtu(port, found, name, interfaces[name])


def _check_mtu(lower_name, lower, upper_name, upper):
    wanted = int(upper.get("mtu", 0))
    limit = int(lower.get("mtu") or (wanted if lower["type"] == "bond" else 1500))
    if limit < wanted:
        raise ApiError(f"interface '{lower_name}' - mtu {limit} is lower than '{upper_name}' - mtu {wanted}")


@route("POST", NETWORK)
def create(call):
    interfaces, settings = _editable(call), dict(call.parameters)
    name = settings.pop("iface")
    if name in interfaces:
        raise bad_parameters({"iface": "interface already exists"})
    _stage(call, {**interfaces, name: settings})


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
    _stage(call, interfaces)


@route("DELETE", NETWORK + "/{iface}")
def delete(call):
    interfaces, name = _existing(call)
    del interfaces[name]
    _stage(call, interfaces)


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
