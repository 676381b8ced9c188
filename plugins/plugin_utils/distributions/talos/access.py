"""The way to the nodes' Talos API: as the cluster's own administrator, or with the user's talosconfig."""

from __future__ import annotations

import hashlib
import os
import threading
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import yaml

from ....module_utils.atomic import write_atomically
from ....module_utils.errors import KilnError
from ...model.machine import Machine
from ...model.run import Run
from ...nodes.ssh import forward
from . import bundle
from .node import NodeApi
from .talosconfig import new_context, talosconfig
from .talosctl import Talosctl
from .variables import TALOSCONFIG


class Access(ExitStack):
    """Closing it ends its tunnels."""

    def __init__(self, run: Run, talosctl: Talosctl, context: dict[str, Any]) -> None:
        super().__init__()
        self.talosctl = talosctl
        text = talosconfig(run.cluster.name, context).encode()
        self._talosconfig = run.scratch_dir / f"talosconfig-{hashlib.sha256(text).hexdigest()[:16]}"
        write_atomically(self._talosconfig, text, durable=False)
        self._proxies: dict[tuple[str, ...], str] = {}
        self._lock = threading.Lock()

    def node(self, machine: Machine) -> NodeApi:
        if not machine.running:
            raise KilnError(f"its {'machine' if machine.spec and machine.spec.bare else 'VM'} is not running")
        if machine.address is None:
            raise KilnError("its address is not known")
        return self.at(machine.address, machine.jump)

    def at(self, address: str, jump: tuple[str, ...]) -> NodeApi:
        return NodeApi(self.talosctl, self._talosconfig, address, jump, self._proxy(jump))

    def _proxy(self, jump: tuple[str, ...]) -> str | None:
        """SOCKS, because a node's certificate is for its own address and not for the end of a forwarded port."""
        with self._lock:
            if jump and jump not in self._proxies:
                port = self.enter_context(forward(jump, lambda port: f"-D{port}"))
                self._proxies[jump] = f"socks5://127.0.0.1:{port}"
            return self._proxies.get(jump)


def context_for_adopting(run: Run) -> dict[str, Any]:
    """The cluster's secrets open its nodes once the run has them. Until then it takes the user's talosconfig."""
    if bundle.at_hand(run.known_secrets):
        return new_context(*bundle.accepted(run.secrets))
    brought = bundle.brought(run.cluster.settings)
    return new_context(brought) if brought else _users_context(run)


def _users_context(run: Run) -> dict[str, Any]:
    file = Path(run.cluster.settings[TALOSCONFIG] or os.environ.get("TALOSCONFIG") or "~/.talos/config").expanduser()
    advice = "name the cluster's talosconfig, whose current context has an administrator's certificate"
    try:
        document = yaml.safe_load(file.read_text())
        context = document["contexts"][document["context"]]
        addresses = {key: list(map(str, context.get(key) or ())) for key in ("endpoints", "nodes")}
        return {key: context[key] for key in ("ca", "crt", "key")} | addresses
    except OSError as error:
        raise KilnError(f"{TALOSCONFIG}: cannot read {file} ({error.strerror}); {advice}") from None
    except (yaml.YAMLError, LookupError, TypeError, ValueError, AttributeError):
        raise KilnError(f"{TALOSCONFIG}: {file} has no current context with a certificate; {advice}") from None
