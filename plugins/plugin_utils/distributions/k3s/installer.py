"""Brings one node to what the inventory wants."""

from __future__ import annotations

import re
import threading
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from ....module_utils.changes import Change
from ....module_utils.errors import KilnError
from ....module_utils.serialise import dump_yaml
from ...inventory.specs import NodeSpec
from ...kubernetes.api import Api
from ...kubernetes.labels import converge_labels
from ...kubernetes.nodes import Node
from ...model.machine import Machine
from ...operations.claims import claim
from ...operations.steps import service_restarts
from . import datastore, layout, releases
from .config import cluster_config
from .etcd_address import Held, hold
from .files import HEADER, joining_files, wanted_config, wanted_files, wanted_taints
from .fleet import Fleet
from .plan import NodePlan, plan_node
from .prerequisites import provide
from .probe import load_settings
from .shared import agent_settings
from .shell import Shell


class Installer:
    """Its methods may run for many nodes at once. In check mode they only add to `changes`."""

    def __init__(self, fleet: Fleet) -> None:
        self.fleet = fleet
        self.run = fleet.run
        self.changes: dict[str, list[Change]] = defaultdict(list)
        self._fetching = threading.Lock()

    def converge(self, machine: Machine, *, version: str, server_url: str | None, server_ca: str | None) -> None:
        """Install, configure and start it if it is not serving; else store what differs, and restart nothing."""
        plan = self.configure(machine, version=version, server_url=server_url, server_ca=server_ca, start=True)
        if not self.run.check_mode and (plan.changes or not self.fleet.seen[machine.name].active):
            if plan.start or not self.fleet.seen[machine.name].active:
                Shell(self.run, machine).wait_until_active()
            self.fleet.look_at(machine)

    def configure(
        self, machine: Machine, *, version: str, server_url: str | None, server_ca: str | None, start: bool
    ) -> NodePlan:
        seen, spec, shell = self.fleet.seen[machine.name], spec_of(machine), Shell(self.run, machine)
        joined = self.fleet.has_joined(machine)
        version = (seen.version if joined else "") or version
        # A binary that never came up stays only for as long as the inventory asks for it.
        upgrading = joined and seen.installed != version and seen.installed == releases.inventory_version(self.run)
        version = seen.installed if upgrading else version
        files, held = self.files(machine, spec)
        if held.change and held.broken:
            raise KilnError(str(held.change))
        if held.change and (note := f"{machine.name}: {held.change}") not in self.run.notes:
            self.run.notes.append(note)
        files |= joining_files(self.run, seen.paths, spec, server_url, server_ca)
        # A restart would cut short the move that a killed run began.
        if datastore.is_moving(self.run) and "cluster-init" in seen.settings(layout.JOIN):
            files[layout.JOIN] = seen.files[layout.JOIN]
        if not seen.paths.is_server:
            noted = seen.files.get(layout.FROM_SERVERS) if joined and seen.active else None
            files[layout.FROM_SERVERS] = noted or self.from_servers()
        images = self._images(machine, version, self.fleet.newest_version if server_ca else "")
        if not joined:
            claim(self.run)
            self._add(machine, list(provide(self.run, shell, spec, seen)))
        plan = plan_node(
            seen, joined=joined, version=version, files=files, images=images, digest=self.run.secrets.digest
        )
        self._add(machine, plan.changes)
        service_restarts(self.run)[machine.name] = [*plan.restart, *self.outdated(files)]
        if plan.changes and not self.run.check_mode:
            claim(self.run)
            if plan.install:
                shell.install(self.binary(machine, version), seen.binary, version)
            for path in plan.upload:
                shell.upload(images[path](), path)
            shell.configure(plan.write, plan.remove, start=start and plan.start)
        return plan

    def files(self, machine: Machine, spec: NodeSpec) -> tuple[dict[str, str], Held]:
        """The files that do not depend on other nodes, and what they hold back of the inventory."""
        seen = self.fleet.seen[machine.name]
        held = Held(wanted_config(self.run, machine, spec))
        if seen.paths.is_server and datastore.has_etcd(self.run):
            held = hold(machine, seen, held.config, joined=self.fleet.has_joined(machine))
        files = wanted_files(self.run, machine, spec, seen.binary, held.config, seen.paths.service)
        return files | ({layout.ETCD_ADDRESS: f"{held.address}\n"} if held.address else {}), held

    def outdated(self, files: Mapping[str, str]) -> list[str]:
        """Why a node with these files needs a restart although none of its own has changed."""
        if layout.FROM_SERVERS not in files:
            return [datastore.MOVE] if datastore.is_moving(self.run) else []
        had, wanted = load_settings(files[layout.FROM_SERVERS]), agent_settings(cluster_config(self.run.inventory))
        return [f"the servers' {key} changed" for key in had | wanted if had.get(key) != wanted.get(key)]

    def from_servers(self) -> str:
        with self._fetching:
            return HEADER + dump_yaml(self.fleet.given_to_agents)

    def note_restart(self, agent: Machine) -> None:
        Shell(self.run, agent).configure({layout.FROM_SERVERS: self.from_servers()}, (), start=False)

    def label(self, api: Api, machine: Machine, node: Node) -> None:
        spec = spec_of(machine)
        taints = wanted_taints(self.run, spec)
        self.changes[machine.name] += converge_labels(api, node, spec.labels, taints, check_mode=self.run.check_mode)

    def add_images(self, machine: Machine, version: str) -> None:
        """A running k3s imports them as they arrive."""
        images = self._images(machine, version)
        for path in images.keys() - self.fleet.seen[machine.name].images:
            Shell(self.run, machine).upload(images[path](), path)

    def change_version(self, machine: Machine, version: str) -> None:
        """Put another version's binary and images in place, for the next start."""
        seen, shell = self.fleet.look_at(machine), Shell(self.run, machine)
        self.add_images(machine, version)
        if seen.installed != version:
            shell.install(self.binary(machine, version), seen.binary, version)
        if surplus := seen.images - self._images(machine, version).keys():
            shell.configure({}, surplus, start=False)

    def binary(self, machine: Machine, version: str) -> Path:
        given: Path | None = spec_of(machine).settings["k3s_binary"]
        with self._fetching:
            if given is None:
                return releases.release_binary(self.run, version, machine.arch)
            if releases.inventory_version(self.run) == version:
                return given
            return self._borrow_binary(version, machine.arch)

    def _add(self, machine: Machine, changes: Sequence[Change]) -> None:
        self.changes[machine.name] += [change for change in changes if change not in self.changes[machine.name]]

    def _borrow_binary(self, version: str, arch: str) -> Path:
        """k3s_binary is already the next version, and a new node must join at the running one."""
        file = self.run.scratch_dir / f"k3s-{version}-{arch}"
        for server in self.fleet.existing_servers:
            seen = self.fleet.seen.get(server.name)
            if seen and not file.exists() and (seen.installed, server.arch) == (version, arch):
                unfinished = file.with_name(f"{file.name}.part")
                Shell(self.run, server).download(seen.binary, unfinished)
                unfinished.rename(file)
        if not file.exists():
            raise KilnError(f"k3s_binary: the cluster is at {version}, and no server has that binary to copy; give it")
        return file

    def _images(self, machine: Machine, *versions: str) -> dict[str, Callable[[], Path]]:
        """How to get each archive, by its path on the node. The names tell the content, so nodes need hash nothing."""
        settings = spec_of(machine).settings
        prefix = f"{self.fleet.seen[machine.name].paths.images}/{layout.OURS}"
        images: dict[str, Callable[[], Path]] = {}
        with self._fetching:
            for file in settings["k3s_images"]:
                name = re.sub(r"[^\w.-]", "_", file.name)
                images[f"{prefix}{releases.sha256(file)[:12]}-{name}"] = file.absolute
        for version in filter(None, versions if settings["k3s_airgap"] else ()):
            images[f"{prefix}k3s-{version}.tar.zst"] = partial(self._release_images, version, machine.arch)
        return images

    def _release_images(self, version: str, arch: str) -> Path:
        with self._fetching:
            return releases.release_images(self.run, version, arch)


def spec_of(machine: Machine) -> NodeSpec:
    if machine.spec is None:
        raise KilnError("it is not in the inventory; add it again, or name it in cluster_prune")
    return machine.spec
