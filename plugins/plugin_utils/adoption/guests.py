"""Logs in to guests that someone else installed: what they say of themselves, and Kiln's key on them."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...module_utils.errors import KilnError
from ..firstboot.login import KEY_TAG, Login
from ..inventory.specs import EVERYWHERE, NodeSpec
from ..model.machine import Machine
from ..model.run import Run
from ..nodes.scripts import TELL, assignments, parse_told
from ..nodes.ssh import Ssh
from ..nodes.waiting import for_each

_ASK = """
echo "${SUDO_USER:-root}" | tell user
uname -n | tell hostname
cat /sys/class/net/*/address 2>/dev/null | tell macs
for kind in ed25519 ecdsa rsa; do cut -d' ' -f1,2 /etc/ssh/ssh_host_${kind}_key.pub; done 2>/dev/null |
    head -n 1 | tell key
ip -json address 2>/dev/null | tell links
ip -json -4 route 2>/dev/null | tell routes4
ip -json -6 route 2>/dev/null | tell routes6
resolvers=/run/systemd/resolve/resolv.conf
[ -e $resolvers ] || resolvers=/etc/resolv.conf
sed -n 's/^nameserver//p' $resolvers | tell dns
sed -n 's/^search//p' $resolvers | tell search
"""
_HOME = 'home=$(getent passwd "$user" | cut -d: -f6)\n'
# The keys that the inventory lists become Kiln's to manage. Flatcar rebuilds the usual file from that folder.
_ADD_KEY = """
umask 077
[ -d "$home/.ssh" ] || { mkdir "$home/.ssh" && chown "$user:" "$home/.ssh"; }
for file in "$home/.ssh/authorized_keys" "$home/.ssh/authorized_keys.d/kiln"; do
    if [ -d "${file%/*}" ] && ! grep -qsxF "$key" "$file"; then
        [ -e "$file" ] || { : >"$file" && chown "$user:" "$file"; }
        cp -p "$file" "$home/.ssh/.kiln"
        while IFS= read -r line || [ -n "$line" ]; do
            if printf '%s\\n' "$keys" | grep -qxF -e "$line $tag"; then line="$line $tag"; fi
            printf '%s\\n' "$line"
        done <"$file" >"$home/.ssh/.kiln"
        printf '%s\\n' "$key" >>"$home/.ssh/.kiln"
        mv "$home/.ssh/.kiln" "$file"
    fi
done
if command -v restorecon >/dev/null; then restorecon -R "$home/.ssh"; fi
"""
# The user's own keys stay, as keys that are no longer Kiln's to remove.
_REMOVE_KEY = """
for file in "$home/.ssh/authorized_keys" "$home/.ssh/authorized_keys.d/kiln"; do
    grep -qsF "$tag" "$file" || continue
    cp -p "$file" "$home/.ssh/.kiln"
    grep -vxF "$key" "$file" | while IFS= read -r line; do printf '%s\\n' "${line% "$tag"}"; done >"$home/.ssh/.kiln"
    mv "$home/.ssh/.kiln" "$file"
done
"""


@dataclass(frozen=True)
class Guest:
    user: str
    hostname: str
    host_key: str
    nics: Mapping[str, Mapping[str, Any]]  # By MAC, what is set statically, as keys of `vm_nics`.


def ask_guests(run: Run, machines: Sequence[Machine]) -> tuple[dict[str, Guest], dict[str, str]]:
    """Their answers and their errors, by machine."""

    def ask(machine: Machine) -> Guest:
        if machine.address is None:
            raise KilnError("no lease, guest agent or ARP entry gave its address; set vm_ip")
        told = {name: text.strip() for name, text in parse_told(Ssh(run).run(machine, TELL + _ASK).stdout).items()}
        if machine.other and {nic["mac"] for nic in machine.other.nics}.isdisjoint(told["macs"].split()):
            raise KilnError(f"another machine answers at {machine.address}, with none of this VM's MACs; correct vm_ip")
        return read_guest(told)

    return for_each("logging in", machines, ask)


def read_guest(told: Mapping[str, str]) -> Guest:
    routes = {family: json.loads(told[f"routes{family}"] or "[]") for family in (4, 6)}
    nics: dict[str, dict[str, Any]] = {}
    for link in json.loads(told["links"] or "[]"):
        # A bridge or a VLAN has the MAC of its port.
        if "address" in link and (settings := _static(link, routes)):
            nics.setdefault(link["address"], settings)
    for nic in nics.values():
        if "gateway" in nic or "gateway6" in nic:
            servers = [server for server in told["dns"].split() if not server.startswith(("127.", "fe80:"))]
            domains = [domain for domain in told["search"].split() if domain != "."]
            nic |= {key: value for key, value in (("dns", servers), ("dns_search", domains)) if value}
    return Guest(told["user"], told["hostname"], told["key"], nics)


def _static(link: Mapping[str, Any], routes: Mapping[int, Sequence[Mapping[str, Any]]]) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for family, name, suffix in ((4, "inet", ""), (6, "inet6", "6")):
        own = [each for each in link["addr_info"] if each.get("family") == name and each["scope"] == "global"]
        # Only the first counts: a later one may be a VIP, which is another node's tomorrow.
        if own and not own[0].get("dynamic"):
            settings[f"ip{suffix}"] = f"{own[0]['local']}/{own[0]['prefixlen']}"
            for route in routes[family]:
                if route.get("dev") != link["ifname"] or "gateway" not in route:
                    continue
                if route["dst"] in ("default", EVERYWHERE[family]):
                    settings.setdefault(f"gateway{suffix}", route["gateway"])
                elif route.get("protocol") == "static":
                    settings.setdefault("routes", []).append({"to": route["dst"], "via": route["gateway"]})
    return settings


def add_key(run: Run, machine: Machine, guest: Guest) -> None:
    """From then on the machine is reached with Kiln's key, and known by its own host key."""
    if machine.built and machine.spec:
        Ssh(run).run(machine, _inputs(run, machine.spec, guest.user) + _ADD_KEY)
        machine.built = replace(machine.built, user=guest.user, host_key=guest.host_key)


def remove_key(run: Run, machine: Machine) -> None:
    if machine.built and machine.spec:
        Ssh(run).run(machine, _inputs(run, machine.spec, machine.built.user) + _REMOVE_KEY)


def _inputs(run: Run, spec: NodeSpec, user: str) -> str:
    keys = Login.of(spec, run.secrets).keys
    return assignments(user=user, key=keys[0], keys="\n".join(keys), tag=KEY_TAG) + _HOME
