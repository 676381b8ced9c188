"""The files that a node should have."""

from __future__ import annotations

import hashlib
import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from ....module_utils.serialise import dump_yaml
from ...inventory.specs import NodeSpec, Role
from ...model.machine import Machine
from ...model.run import Run
from . import datastore, identity, layout
from .config import Config, api_port, node_config
from .kept import revealed
from .layout import Paths

HEADER = f"{layout.SIGNATURE}, from the inventory.\n"
CONTROL_PLANE_TAINT = "node-role.kubernetes.io/control-plane:NoSchedule"


def wanted_files(
    run: Run, machine: Machine, spec: NodeSpec, binary: str, config: Config | None = None, service: str = ""
) -> dict[str, str]:
    """By path, without the files of `joining_files`. `config` stands in for the inventory's."""
    paths, given = replace(Paths.of(run, machine), named=service), revealed(run, spec, machine.hostname)
    files = {
        layout.CONFIG: HEADER + dump_yaml(config or wanted_config(run, machine, spec)),
        layout.NODE_PASSWORD: identity.node_password(run, machine.hostname, machine.epoch) + "\n",
        paths.unit: unit_file(paths, binary),
    }
    if registries := given["k3s_registries"]:
        files[layout.REGISTRIES] = HEADER + dump_yaml(registries)
    if environment := given["k3s_environment"]:
        files[layout.ENVIRONMENT] = environment_file(environment)
    if paths.is_server:
        files |= {f"{paths.manifests}/{layout.OURS}{name}.yaml": text for name, text in _manifests(run, spec).items()}
    return files


def rendered_files(run: Run, machine: Machine, spec: NodeSpec) -> dict[str, str]:
    """Those that follow from the inventory alone, by their names in a flat folder."""
    files = wanted_files(run, machine, spec, "k3s")
    del files[layout.NODE_PASSWORD], files[Paths.of(run, machine).unit]
    return {f"k3s-{Path(path).name.removeprefix(layout.OURS)}": text for path, text in files.items()}


def wanted_config(run: Run, machine: Machine, spec: NodeSpec) -> Config:
    spec = replace(spec, settings={**spec.settings, **revealed(run, spec, machine.hostname)})
    return node_config(run.inventory, spec, machine.hostname, (machine.built or spec).nics)


def environment_file(environment: Mapping[str, str]) -> str:
    return HEADER + "".join(_assignment(*pair) for pair in sorted(environment.items()))


def joining_files(
    run: Run, paths: Paths, spec: NodeSpec, server_url: str | None, server_ca: str | None
) -> dict[str, str]:
    files = {layout.JOIN: join_file(run, spec, server_url, server_ca)}
    # With no peer to join, a server that has lost its data would found a cluster: on SQLite, if not on etcd.
    if server_ca and not server_url and paths.is_server and datastore.in_use(run) != datastore.EXTERNAL:
        sqlite = "" if datastore.has_etcd(run) else _in_unit(paths.sqlite)
        files[layout.FOUNDED] = _template("founded.conf.j2").render(log=_in_unit(paths.etcd_log), sqlite=sqlite)
    return files


def join_file(run: Run, spec: NodeSpec, server_url: str | None, server_ca: str | None, *, pinned: bool = True) -> str:
    """With neither a server nor a CA, it tells a server to found the cluster."""
    join: dict[str, Any] = {}
    if server_url:
        join["server"] = server_url
    elif datastore.has_etcd(run) and not server_ca:
        join["cluster-init"] = True
    server_ca = server_ca if pinned else None
    agent_token = identity.pinned(identity.agent_password(run), "node", server_ca)
    if spec.role is Role.CONTROL_PLANE:
        join["token"] = identity.pinned(identity.server_password(run), "server", server_ca)
        # An adopted cluster may have none, and k3s does not start once its servers differ from the datastore in that.
        if identity.agent_password(run) != identity.server_password(run):
            join["agent-token"] = agent_token
    else:
        join["token"] = agent_token
    # Given at registration too, so that no pod lands on the node before its taints do.
    if taints := wanted_taints(run, spec):
        join["node-taint+"] = taints
    return HEADER + dump_yaml(join)


def wanted_taints(run: Run, spec: NodeSpec) -> list[str]:
    reserved = spec.role is Role.CONTROL_PLANE and not run.cluster.schedule_on_control_plane
    return list(dict.fromkeys([*spec.taints, *([CONTROL_PLANE_TAINT] if reserved else [])]))


def unit_file(paths: Paths, binary: str) -> str:
    return _template("k3s.service.j2").render(
        command=paths.command,
        binary=binary,
        environment=layout.ENVIRONMENT,
        departed=layout.DEPARTED,
        read_at_start=paths.read_at_start,
        started_with=layout.STARTED_WITH,
        last_version=layout.LAST_VERSION,
    )


def _manifests(run: Run, spec: NodeSpec) -> dict[str, str]:
    given = spec.settings["k3s_manifests"]
    manifests = {
        f"user-{stem}": "\n---\n".join(document.text for document in given[name])
        for name, stem in _stems(given).items()
    }
    if run.cluster.vip:
        manifests["kube-vip"] = _template("kube-vip.yaml.j2").render(
            address=run.cluster.vip,
            port=api_port(run.inventory),
            image=run.cluster.settings["k3s_kube_vip_image"],
            interface=run.cluster.settings["k3s_kube_vip_interface"],
        )
    return manifests


def _stems(names: Collection[str]) -> dict[str, str]:
    """k3s names an Addon by what precedes a file's first dot, and each Addon deletes its objects that the file lacks.

    So a name that would share an Addon, or be unfit for one, gets a digest. No other changes, as its Addon would.
    """
    plain = {name: name.lower().replace("_", "-") for name in names}
    addons = Counter(stem.partition(".")[0] for stem in plain.values())

    def stem_of(name: str) -> str:
        addon = plain[name].partition(".")[0]
        if (name == addon or addons[addon] == 1) and not addon.endswith("-"):
            return plain[name]
        return f"{plain[name].replace('.', '-')}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"

    # A file that takes objects over is written before the one that would delete them.
    return {name: stem_of(name) for name in sorted(names, key=lambda name: stem_of(name) == plain[name])}


def _in_unit(path: str) -> str:
    return re.sub(r"([%$\\])", r"\1\1", path).replace('"', '\\"')


def _assignment(name: str, value: str) -> str:
    escaped = re.sub(r'(["\\`$])', r"\\\1", value)
    return f'{name}="{escaped}"\n'


@cache
def _template(name: str) -> jinja2.Template:
    text = (Path(__file__).parent / "templates" / name).read_text()
    return jinja2.Environment(
        undefined=jinja2.StrictUndefined, trim_blocks=True, keep_trailing_newline=True
    ).from_string(text)
