"""The files that a node should have."""

from __future__ import annotations

import re
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from ....module_utils.serialise import dump_yaml
from ...inventory.specs import NodeSpec, Role
from ...run import Machine, Run
from . import identity, layout
from .config import api_port, has_etcd, node_config
from .layout import Layout

HEADER = "# Written by Kiln, from the inventory.\n"
_CONTROL_PLANE_TAINT = "node-role.kubernetes.io/control-plane:NoSchedule"


def wanted_files(run: Run, machine: Machine, spec: NodeSpec, binary: str) -> dict[str, str]:
    """By path. The join file is not among them."""
    paths = Layout.of(run, machine)
    nics = (machine.built or spec).nics
    files = {
        layout.CONFIG: HEADER + dump_yaml(node_config(run.inventory, spec, machine.hostname, nics)),
        layout.NODE_PASSWORD: identity.node_password(run, machine.hostname) + "\n",
        paths.unit: _unit(paths, binary),
    }
    if registries := spec.settings["k3s_registries"]:
        files[layout.REGISTRIES] = HEADER + dump_yaml(registries)
    if environment := spec.settings["k3s_environment"]:
        files[layout.ENVIRONMENT] = HEADER + "".join(_assignment(*pair) for pair in sorted(environment.items()))
    if paths.is_server:
        files |= {f"{paths.manifests}/{layout.OURS}{name}.yaml": text for name, text in _manifests(run, spec).items()}
    return files


def join_file(run: Run, spec: NodeSpec, server_url: str | None, server_ca: str | None) -> str:
    """Without `server_url`, a server that holds no data would found a cluster."""
    join: dict[str, Any] = {}
    if server_url:
        join["server"] = server_url
    elif has_etcd(run.inventory):
        join["cluster-init"] = True
    if spec.role is Role.CONTROL_PLANE:
        join["token"] = identity.pinned(identity.server_password(run), "server", server_ca)
        join["agent-token"] = identity.agent_password(run)
    else:
        join["token"] = identity.pinned(identity.agent_password(run), "node", server_ca)
    # Given at registration too, so that no pod lands on the node before its taints do.
    if taints := wanted_taints(run, spec):
        join["node-taint+"] = taints
    return HEADER + dump_yaml(join)


def wanted_taints(run: Run, spec: NodeSpec) -> list[str]:
    reserved = spec.role is Role.CONTROL_PLANE and not run.cluster.schedule_on_control_plane
    return list(dict.fromkeys([*spec.taints, *([_CONTROL_PLANE_TAINT] if reserved else [])]))


def _unit(paths: Layout, binary: str) -> str:
    return _template("k3s.service.j2").render(
        command="server" if paths.is_server else "agent",
        binary=binary,
        environment=layout.ENVIRONMENT,
        departed=layout.DEPARTED,
        read_at_start=paths.read_at_start,
        started_with=layout.STARTED_WITH,
        last_version=layout.LAST_VERSION,
    )


def _manifests(run: Run, spec: NodeSpec) -> dict[str, str]:
    # k3s names an Addon after each file, and the name must be fit for an object.
    manifests = {
        "user-" + name.lower().replace("_", "-"): "\n---\n".join(document.text for document in documents)
        for name, documents in spec.settings["k3s_manifests"].items()
    }
    if run.cluster.vip:
        manifests["kube-vip"] = _template("kube-vip.yaml.j2").render(
            address=run.cluster.vip,
            port=api_port(run.inventory),
            image=run.cluster.settings["k3s_kube_vip_image"],
            interface=run.cluster.settings["k3s_kube_vip_interface"],
        )
    return manifests


def _assignment(name: str, value: str) -> str:
    escaped = re.sub(r'(["\\`$])', r"\\\1", value)
    return f'{name}="{escaped}"\n'


@cache
def _template(name: str) -> jinja2.Template:
    text = (Path(__file__).parent / "templates" / name).read_text()
    return jinja2.Environment(
        undefined=jinja2.StrictUndefined, trim_blocks=True, keep_trailing_newline=True
    ).from_string(text)
