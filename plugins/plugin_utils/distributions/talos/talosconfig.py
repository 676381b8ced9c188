"""An administrator's talosconfig: the run's own, and the one in the state folder."""

from __future__ import annotations

import base64
import shlex
from typing import Any

import yaml

from ....module_utils.serialise import dump_yaml
from ...kubernetes.credentials import expiry, is_due
from ...kubernetes.kubeconfig import THROUGH_THE_PROXY
from ...state.folder import TALOSCONFIG
from .blueprint import Blueprint
from .bundle import Bundle, authority


def converge_talosconfig(blueprint: Blueprint) -> bool:
    """Keep its certificate until that nears its end. The endpoints are the servers: the VIP is gone when etcd is."""
    run = blueprint.run
    name = run.cluster.name
    context = _usable_context(run.state.read(TALOSCONFIG), name, _base64(authority("os", *blueprint.bundles).server_ca))
    context = context or new_context(*blueprint.bundles)
    servers = [server for server in run.control_plane if server.address and server.spec and not server.leaving]
    endpoints = [server.address for server in servers]
    # Without an answer from every hypervisor, some servers' addresses are not known.
    if not (run.unobserved and context.get("endpoints")):
        context |= {"endpoints": endpoints, "nodes": endpoints[:1]}

    command = shlex.join(["talosctl", "--talosconfig", str(run.state.path / TALOSCONFIG), "health"])
    proxy = THROUGH_THE_PROXY if any(server.jump for server in servers) else ""
    if proxy + command not in run.commands:
        run.commands.append(proxy + command)
    return run.state.write(TALOSCONFIG, talosconfig(name, context), check_mode=run.check_mode)


def talosconfig(name: str, context: dict[str, Any]) -> str:
    return dump_yaml({"context": name, "contexts": {name: context}})


def new_context(bundle: Bundle, *also_trusted: Bundle) -> dict[str, Any]:
    """talosctl's own certificates start at this very second, which a node whose clock is behind has not reached."""
    admin = authority("os", bundle, *also_trusted).issue(group="os:admin")
    return {"ca": _base64(admin.server_ca), "crt": _base64(admin.cert), "key": _base64(admin.key)}


def _base64(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


def _usable_context(text: str | None, name: str, ca: str) -> dict[str, Any] | None:
    try:
        context = dict(yaml.safe_load(text or "")["contexts"][name])
        expires = expiry(base64.b64decode(context["crt"]).decode())
        return context if context["ca"] == ca and context["key"] and expires and not is_due(expires) else None
    except (yaml.YAMLError, LookupError, TypeError, ValueError):
        return None
