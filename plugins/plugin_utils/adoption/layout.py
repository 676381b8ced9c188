"""Lays a discovery out as a tidy inventory folder, and writes it whole or not at all."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from ...module_utils.errors import KilnError
from ..inventory.specs import HypervisorSpec
from ..resolving.resolve import GROUPS
from .discover import Discovery, Variables
from .given import Written

UNEXPRESSED = "unexpressed.txt"  # Ansible takes no file with this ending for a part of the inventory.

# A new node of the group must not inherit these.
_OF_ONE_NODE = re.compile(r"vm_(name|hostname|id|ip6?|extra_ips|mac|nics|state|devices|boot_timeout)|\w+__node")


def inventory_files(
    found: Discovery, for_all: Variables, hypervisors: Mapping[str, HypervisorSpec], own: Mapping[str, Variables]
) -> dict[str, str]:
    """`for_all` and `own`, by host, are what was copied from the user's inventory."""
    nodes = {name: own.get(name, {}) | variables for name, variables in found.nodes.items()}
    group_vars = {"all": for_all | found.cluster | _take_shared(list(nodes.values()), unanimous=True)}
    hosts: dict[str, dict[str, Variables]] = {}
    for name, hypervisor in hypervisors.items():
        hosts.setdefault(f"{hypervisor.kind}_hosts", {})[name] = own[name]
    for group, role in GROUPS.items():
        if members := {name: nodes[name] for name in nodes if found.roles[name] is role}:
            hosts[group], group_vars[group] = members, _take_shared(list(members.values()), unanimous=False)
    files = {"hosts.yml": _dump({group: {"hosts": members} for group, members in hosts.items()})}
    files |= {f"group_vars/{group}.yml": _dump(variables) for group, variables in group_vars.items() if variables}
    return files | ({UNEXPRESSED: "".join(f"{line}\n" for line in found.unexpressed)} if found.unexpressed else {})


def _take_shared(hosts: Sequence[Variables], *, unanimous: bool) -> Variables:
    """Move out of the hosts what all of them have, or else most, where the others have a value of their own."""
    shared = {}
    for key in [key for key in hosts[0] if all(key in host for host in hosts) and not _OF_ONE_NODE.fullmatch(key)]:
        values = [host[key] for host in hosts]
        common = max(values, key=values.count)
        must_agree = unanimous or key == "vm_hypervisor"
        if values.count(common) > (len(hosts) - 1 if must_agree else len(hosts) // 2):
            shared[key] = common
            for host in hosts:
                if host[key] == common:
                    del host[key]
    return shared


def refuse_to_overwrite(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise KilnError(f"cluster_discover_dir: {folder} is not empty, and discover overwrites nothing; name a new one")


def write_folder(folder: Path, files: Mapping[str, str]) -> None:
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".discover-") as scratch:
            for name, text in files.items():
                file = Path(scratch, "new", name)
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_text(text, encoding="utf-8")
            Path(scratch, "new").rename(folder)  # This fails on a folder that has been filled meanwhile.
    except OSError as error:
        raise KilnError(f"cluster_discover_dir: cannot write {folder} ({error.strerror}); choose another") from None


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        """Ansible would run what looks like a template, and anyone may have written a VM's description."""
        is_unsafe = not isinstance(text, Written) and re.search(r"{[{%#]", text)
        tag = "!unsafe" if is_unsafe else "tag:yaml.org,2002:str"
        return self.represent_scalar(tag, str(text), style="|" if "\n" in text else None)

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)


_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_representer(Written, _Dumper.represent_text)


def _dump(data: Mapping[str, Any]) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, explicit_start=True, width=2**20)
