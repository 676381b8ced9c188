"""The three steps of `talosctl rotate-ca`, for both of its CAs at once.

That command makes its new keys as it runs and cannot go on after a kill, so Kiln takes the steps itself.
"""

from __future__ import annotations

from typing import Any

from ...inventory.specs import Role, Subject
from ...model.machine import Machine
from ...operations.passes import Pass, Rotator, Trust, on_all
from . import bundle
from .access import Access
from .blueprint import Blueprint
from .cluster import Cluster
from .configure import pending_restart
from .machine_config import MachineConfig
from .patch import nested
from .patches import DIRECTIVE
from .static_pods import await_control_plane
from .talosconfig import new_context

_NO_PROCEDURE = {
    Subject.TOKENS: "Talos has no procedure for changing its tokens",
    Subject.ENCRYPTION_KEY: "Talos holds one key of a kind, and has no procedure for changing it",
    Subject.CERTIFICATES: f"Talos renews its certificates itself, and {Subject.AUTHORITIES} replaces them at once",
}
_STALE_PODS = "Pods that talk to the Kubernetes API may still trust only the old CA. Restart those that fail."


class TalosRotator(Rotator):
    stored = frozenset({Subject.AUTHORITIES})

    def why_not(self, subject: Subject) -> str:
        return _NO_PROCEDURE.get(subject, "")

    def mint(self) -> dict[str, Any]:
        blueprint = Blueprint(self.run)
        fresh = bundle.generate(blueprint.talosctl, blueprint.pins.schema)
        return {name: fresh["certs"][name] for name in bundle.AUTHORITIES}

    def passes(self, subject: Subject) -> list[Pass]:
        titles = {
            Trust.ACCEPTED: "accept the new CAs of Talos and Kubernetes",
            Trust.IN_FORCE: "sign with the new CAs",
            Trust.ALONE: "distrust the old CAs",
        }
        return [Pass(subject, title, trust, self._settle, self._lacking, self._give) for trust, title in titles.items()]

    def _settle(self) -> None:
        """A killed run may have left a server between its new config and the pods of that."""
        servers = [machine for machine in self.machines if machine.role is Role.CONTROL_PLANE]
        with Cluster(self.run) as cluster:
            on_all("the control plane", servers, lambda server: await_control_plane(cluster, server))
        if _STALE_PODS not in self.run.notes:
            self.run.notes.append(_STALE_PODS)

    def _lacking(self) -> list[Machine]:
        lacking: set[str] = set()

        def ask(machine: Machine) -> None:
            running = cluster.wait("the Talos API", cluster.node(machine).inspect)
            if any(self._differences(cluster, config) for config in (running.active, running.stored)):
                lacking.add(machine.name)

        with Cluster(self.run) as cluster:
            on_all("asking the nodes", self.machines, ask)
        return [machine for machine in self.machines if machine.name in lacking]

    def _give(self, machine: Machine) -> None:
        """Nothing else of the config changes, whatever the inventory has pending."""
        with Cluster(self.run) as cluster:
            node, generator = cluster.node(machine), cluster.generator
            running = cluster.wait("the Talos API", node.inspect)
            active = generator.file(self._renewed(cluster, running.active).text)
            # apid starts anew with its CAs, and may not finish its answer.
            cluster.wait("its new config", lambda: node.apply(active))
            if pending_restart(running):
                staged = generator.file(self._renewed(cluster, running.stored).text)
                cluster.wait("its staged config", lambda: node.stage(staged))
            self._await_api(cluster, machine)
            if machine.role is Role.CONTROL_PLANE:
                await_control_plane(cluster, machine)

    def _await_api(self, cluster: Cluster, machine: Machine) -> None:
        """It follows the config later: until it shows the CA in force, and takes the clients of all accepted ones."""
        in_force = cluster.blueprint.bundles[0]["certs"]["os"]["crt"]
        for accepted in cluster.blueprint.bundles:
            with Access(self.run, cluster.talosctl, new_context(accepted) | {"ca": in_force}) as access:
                cluster.wait("its API to take the CAs", access.node(machine).version)

    def _renewed(self, cluster: Cluster, config: MachineConfig) -> MachineConfig:
        """A patch adds to a list, so the old values go first."""
        differences = self._differences(cluster, config)
        if gone := {path: {DIRECTIVE: "delete"} for path, (has, _) in differences.items() if has}:
            config = cluster.generator.patched(config, nested(gone))
        given = nested({path: wanted for path, (_, wanted) in differences.items()})
        return cluster.generator.patched(config, given) if given else config

    def _differences(self, cluster: Cluster, config: MachineConfig) -> dict[str, tuple[Any, Any]]:
        """What it has and what it should have, by path. CAs that the user has it accept stay."""
        main = next(document for document in config.documents if "machine" in document)
        current, *others = cluster.blueprint.bundles
        accepted, pairs = bundle.acceptance(others), {}
        for name, section in bundle.AUTHORITIES.items():
            ours = {each["certs"][name]["crt"] for each in bundle.every(self.run.secrets)}
            own, has = main[section]["ca"], main[section].get("acceptedCAs") or []
            wanted = current["certs"][name] if own.get("key") else own | {"crt": current["certs"][name]["crt"]}
            theirs = [each for each in has if each["crt"] not in ours]
            pairs[f"{section}.ca"] = own, wanted
            pairs[f"{section}.acceptedCAs"] = has, accepted[f"{section}.acceptedCAs"] + theirs
        return {path: pair for path, pair in pairs.items() if pair[0] != pair[1]}


ROTATOR = TalosRotator
