"""Lays an installer's node out as Kiln's own, with the settings that it has, and without a restart."""

from __future__ import annotations

import hashlib
import posixpath
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ....module_utils.serialise import dump_yaml
from ...inventory.specs import Role
from ...kubernetes.nodes import Node
from ...model.machine import Machine
from . import datastore, layout, membership
from .config import Config, items
from .files import HEADER, environment_file, joining_files, unit_file, wanted_config
from .installation import Installation
from .installer import Installer, spec_of
from .kept import revealed
from .probe import Seen
from .shell import PUT, put_line
from .units import Directive, directives, dump_directives

_OF_THE_COMMAND = ("ExecStart", "Environment", "EnvironmentFile")
# As the installers have them, and Kiln's unit too.
_USUAL = re.compile(r"(Description|Documentation|Type)=|ExecStartPre=.*(modprobe (br_netfilter|overlay)$|nm-cloud-s)")
# Behind the drop-in that a killed run left, the files are no longer the installer's.
_KEEP_ASIDE = """
keep() {{
    mkdir -p "{aside}${{1%/*}}"
    cp -pL "$1" "{aside}$1"
}}
if [ ! -e {freeze} ]; then
    if [ -e {aside} ]; then mv {aside} {aside}.$(date +%s); fi
    mkdir -p -m 700 {aside}
    for file in {files}; do
        if [ -f "$file" ]; then keep "$file"; fi
    done
    sync
fi
"""
TIDY_UP = f"""
if [ -e {layout.FROZEN} ]; then
    systemctl daemon-reload
    rm -f {layout.FROZEN_ENVIRONMENT} {layout.FROZEN}
fi
"""
_FREEZE = """\
# Written by Kiln, for as long as it rearranges k3s's files.
[Service]
Environment=
EnvironmentFile=
EnvironmentFile={environment}
ExecStart=
ExecStart={binary} {command} --config={config}
"""


@dataclass(frozen=True)
class Takeover:
    found: Installation
    write: Mapping[str, str] = field(repr=False)
    remove: tuple[str, ...]

    def applied_to(self, seen: Seen) -> Seen:
        """The node as it will be seen afterwards."""
        files = {path: text for path, text in seen.files.items() if path not in self.remove}
        found = self.found
        return replace(seen, paths=found.paths, state=found.state, enabled=found.enabled, files={**files, **self.write})

    def script(self) -> str:
        """Wherever it is cut short, the node would start as it runs now.

        One drop-in switches the service to a frozen copy of its settings, and its removal to Kiln's finished files.
        """
        found, paths = self.found, self.found.paths
        originals = dict.fromkeys([*found.sources, *paths.read_at_start, f"{paths.unit}.env"])
        freeze = _FREEZE.format(
            environment=layout.FROZEN_ENVIRONMENT, binary=found.binary, command=paths.command, config=layout.FROZEN
        )
        steps = [
            PUT,
            _KEEP_ASIDE.format(freeze=paths.freeze, aside=layout.ASIDE, files=shlex.join(originals)),
            put_line(layout.FROZEN, dump_yaml(dict(found.settings))),
            put_line(layout.FROZEN_ENVIRONMENT, environment_file(found.environment)),
            put_line(paths.freeze, freeze),
            "sync; systemctl daemon-reload",
            *(put_line(path, text) for path, text in self.write.items()),
            *(f"rm -f {shlex.quote(path)}" for path in self.remove),
            _clear_config_drop_ins(),
            f"sync; rm {paths.freeze}; sync",
            TIDY_UP,
        ]
        return "\n".join(steps)


def plan_takeover(installer: Installer, machine: Machine, found: Installation, node: Node) -> Takeover:
    """Wherever the inventory means the same as the node has, the files get the inventory's very words."""
    run, fleet, spec, paths = installer.run, installer.fleet, spec_of(machine), found.paths
    config = _config(found, machine, wanted_config(run, machine, spec), node)
    wanted = revealed(run, spec, machine.hostname)["k3s_registries"]
    files, remove = _drop_ins(found)
    files[layout.CONFIG] = HEADER + dump_yaml(config)
    if found.environment:
        files[layout.ENVIRONMENT] = environment_file(found.environment)
    else:
        remove.append(layout.ENVIRONMENT)
    if found.registries and wanted:
        files[layout.REGISTRIES] = HEADER + dump_yaml(wanted if wanted == found.registries else found.registries)
    files[paths.unit] = unit_file(paths, found.binary)
    at_start = {path: text for path, text in (dict(found.files) | files).items() if path in paths.read_at_start}
    sums = (f"{hashlib.sha256(text.encode()).hexdigest()}  {path}\n" for path, text in at_start.items())
    files[layout.STARTED_WITH] = "".join(sums)
    files[layout.LAST_VERSION] = f"k3s version {node.version or found.version}\n"
    files[layout.NODE_PASSWORD] = found.node_password + "\n"
    url = membership.member_url(fleet, machine, found.settings.get("server"))
    files |= joining_files(run, paths, spec, url, found.server_ca)
    if machine.role is Role.WORKER:
        files[layout.FROM_SERVERS] = installer.from_servers()
        files[layout.SERVICE] = f"{paths.service}\n"
    elif datastore.has_etcd(run):
        files[layout.ETCD_ADDRESS] = next(iter(items(config, "node-ip")), machine.address or "") + "\n"
    return Takeover(found, files, (*remove, f"{paths.unit}.env"))


def addresses_of(node: Node) -> list[str]:
    return [each["address"] for each in node.raw["status"].get("addresses", []) if each["type"] == "InternalIP"]


def _config(found: Installation, machine: Machine, wanted: Config, node: Node) -> dict[str, Any]:
    config = found.config | {"node-name": found.node_name}
    addresses = addresses_of(node)
    is_chosen = "node-ip" in config or ("flannel-iface" in config and "node-ip" not in wanted)
    if addresses and not is_chosen and ("node-ip" in wanted or addresses[0] != machine.address):
        config["node-ip"] = ",".join(addresses)
    # The Node has these already, and k3s would put back a label that the inventory later drops.
    labels = [label for label in items(config, "node-label") if label.partition("=")[0] not in spec_of(machine).labels]
    if "node-label" not in wanted:
        config["node-label"] = labels
    if "node-taint" not in wanted:
        config["node-taint"] = []

    def meaning(source: Config, key: str) -> list[str]:
        # The certificate has a server's own addresses anyway.
        return sorted(set(items(source, key)) - set(addresses)) if key == "tls-san" else items(source, key)

    for key in wanted:
        if meaning(wanted, key.removesuffix("+")) == meaning(config, key.removesuffix("+")):
            config.pop(key.removesuffix("+"), None)
            config[key] = wanted[key]
    if "tls-san" not in wanted and not meaning(config, "tls-san"):
        config["tls-san"] = []
    return {key: config[key] for key in sorted(config) if config[key] != [] or key in wanted}


def _drop_ins(found: Installation) -> tuple[dict[str, str], list[str]]:
    """To write and to remove. The command and its environment are the inventory's from now on, and the rest stays."""
    ours = set(directives(unit_file(found.paths, found.binary)))
    write, remove = {}, []
    for path, text in found.units.items():
        given = list(directives(text))
        rest = [each for each in given if each.key not in _OF_THE_COMMAND]
        if path == found.unit:
            if more := [each for each in rest if each not in ours and not _is_usual(each)]:
                write[f"{found.paths.unit}.d/00-before-kiln.conf"] = dump_directives(more)
        elif path != found.paths.freeze and rest != given:
            # A file of the same name in this folder hides one that is anywhere else.
            own = f"{found.paths.unit}.d/{posixpath.basename(path)}"
            if rest or path != own:
                write[own] = dump_directives(rest)
            else:
                remove.append(path)
    return write, remove


def _is_usual(directive: Directive) -> bool:
    return directive.section == "Install" or bool(_USUAL.match(f"{directive.key}={directive.value}"))


def _clear_config_drop_ins() -> str:
    """Also those that the service was not reading, because it had another config file."""
    return (
        f"for file in {layout.CONFIG}.d/*.[Yy][Aa][Mm][Ll] {layout.CONFIG}.d/*.[Yy][Mm][Ll]; do\n"
        f'    if [ -f "$file" ] && [ "$file" != {layout.JOIN} ]; then\n'
        '        keep "$file"; rm "$file"\n'
        "    fi\ndone"
    )
