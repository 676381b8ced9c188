"""Takes over a running Talos cluster. Nothing is applied: Kiln learns to generate the configs that the nodes have."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ....module_utils.changes import Change, Kind
from ....module_utils.errors import KilnError
from ...inventory.problems import Problems, name_some
from ...inventory.specs import Role
from ...model.machine import Machine
from ...nodes.waiting import for_each
from ...providers.adoption import Adoption, Description
from ...state.secrets import Secrets
from . import bundle
from .access import Access, context_for_adopting
from .bare_memory import BareMemory
from .blueprint import DISCOVERY_ID, Blueprint, as_built
from .cluster import Cluster
from .description import describe
from .effects import Effect, effect_of
from .finding import ENDPOINT, Found, footing_for, learn_cluster, oldest_pins
from .heritage import Heritage
from .machine_config import MachineConfig
from .patches import BadConfig
from .readiness import state_of, write_credentials
from .review import review
from .talosctl import Talosctl
from .withheld import labels_in, secrets_in

_GROUPS = {Role.CONTROL_PLANE: "control_plane", Role.WORKER: "workers"}
_RUN_DISCOVER = "the playbook discover writes the inventory that keeps it"


class TalosAdoption(Adoption):
    def describe(self, machines: Sequence[Machine]) -> Description:
        return describe(self.run, machines)

    def inspect(self, machines: Sequence[Machine], problems: Problems) -> Mapping[str, Sequence[Change]]:
        run = self.run
        found = self._read(machines, problems)
        if problems.errors or not found:
            return {}
        kept, heritage = self._cluster(found, problems)
        if problems.errors:
            return {}
        run.known_secrets = heritage.stored_in(run.known_secrets or Secrets.mint(run.cluster.name), kept)
        blueprint = Blueprint(run)
        found = {name: replace(each, running=blueprint.normalised(each.running)) for name, each in found.items()}
        blueprint.heritage.values |= self._withheld(found, blueprint.heritage)
        changes = {}
        for machine in machines:
            footing = blueprint.heritage.footings[machine.vm_name] = footing_for(
                blueprint, machine, found[machine.name]
            )
            spec, running = as_built(machine), found[machine.name].running
            try:
                wanted = blueprint.config(spec, running, footing=footing)
            except BadConfig as error:
                problems.add(machine.name, error.source, error.reason)
                continue
            review(spec, wanted, blueprint.bundle, problems, has_footing=footing is not None)
            _refuse_harm(machine.name, running.stored, wanted, problems)
            listed = running.active.changes_to(wanted, Kind.LIVE, run.secrets.digest)
            changes[machine.name] = [
                replace(change, kind=Kind.RESTART) if effect_of(change.field) is Effect.REBOOT else change
                for change in listed
            ]
            for variable, (now, then) in state_of(blueprint, machine, running).upgrades.items():
                problems.warn(
                    machine.name, variable, f"it runs {now}, and the playbook upgrade would take it to {then}"
                )
        run.known_secrets = blueprint.heritage.stored_in(run.secrets, kept)
        for machine in machines:
            if as_built(machine).bare:
                BareMemory(run, machine.name).note_installed("")
        return changes

    def take(self, machines: Sequence[Machine]) -> None:
        with Cluster(self.run) as cluster:
            write_credentials(cluster)

    def _read(self, machines: Sequence[Machine], problems: Problems) -> dict[str, Found]:
        run = self.run
        with Access(run, Talosctl.for_asking(run.cluster.settings), context_for_adopting(run)) as access:
            found, errors = for_each("the Talos API", machines, lambda each: Found.at(access.node(each), each))
            # Two clusters that were made from the same secrets differ in nothing but their etcd.
            servers = [m for m in machines if m.name in found and found[m.name].role is m.role]
            servers += [m for m in run.control_plane if m.found and m.running and m.name not in found]
            servers = [server for server in servers if server.role is Role.CONTROL_PLANE]
            etcds, silent = for_each("etcd's members", servers, lambda server: access.node(server).etcd_members())
        for name, error in (errors | {name: silent[name] for name in silent if name in found}).items():
            problems.add(name, "talos_talosconfig", f"Kiln cannot take it over: {error}")
        for machine in (machine for machine in machines if machine.name in found):
            node = found[machine.name]
            if node.role is not machine.role:
                problems.add(
                    machine.name, "role", f"it runs as a {node.role}; move it to the group {_GROUPS[node.role]}"
                )
            if node.hostname != machine.hostname:
                problems.add(machine.name, "vm_hostname", f"Kubernetes knows it as {node.hostname}; set that name")
        _refuse_two({name: node.cluster for name, node in found.items()}, problems)
        _refuse_two({name: frozenset(member.id for member in listed) for name, listed in etcds.items()}, problems)
        return found

    def _cluster(self, found: Mapping[str, Found], problems: Problems) -> tuple[bundle.Bundle, Heritage]:
        """Also records the founding. What the run knows already stays as it is."""
        run = self.run
        servers = [node for node in found.values() if node.role is Role.CONTROL_PLANE]
        kept, heritage = bundle.at_hand(run.known_secrets), Heritage.of(run.known_secrets)
        current = kept and bundle.accepted(run.secrets)[0]
        if servers and not (kept and run.record.founded):
            theirs, learned = learn_cluster(run, servers)
            heritage = replace(heritage, name=learned.name, tokens=learned.tokens)
            if bundle.brought(run.cluster.settings) not in (None, theirs, kept):
                problems.add(run.cluster.name, "talos_secrets", "differs from what the servers have; remove it")
            if current not in (None, theirs):
                advice = "move that folder away, or set another cluster_state_dir"
                problems.add(run.cluster.name, "cluster_state_dir", f"{run.state.path} has other secrets; {advice}")
            kept, current = kept or theirs, theirs
            run.remember(founded=True, facts=oldest_pins(servers).facts)
        if not (kept and current and run.record.founded):
            raise KilnError(
                "only a server has the cluster's secrets; adopt the control plane first, or with the workers"
            )
        discovery_id = run.record.facts.get(DISCOVERY_ID, kept["cluster"]["id"])
        for name, node in found.items():
            if node.cluster != (discovery_id, current["certs"]["k8s"]["crt"]):
                problems.add(name, "vm_name", f"is a node of another cluster than {run.cluster.name}; leave it out")
        return kept, heritage

    def _withheld(self, found: Mapping[str, Found], heritage: Heritage) -> dict[str, str]:
        """The value of each label in the patches, from the node that it names or else from one that has the patch."""
        machines = self.run.machines
        secrets = {machines[name].vm_name: secrets_in(node.running.stored.documents) for name, node in found.items()}
        values: dict[str, str] = {}
        for spec in self.run.inventory.members:
            for label in labels_in(spec.settings["talos_patches"]):
                source, _, place = label.partition(":")
                own = {} if label in heritage.values else secrets.get(spec.vm_name, {})
                if value := secrets.get(source, own).get(place):
                    values.setdefault(label, value)
        return values


def _refuse_two(clusters: Mapping[str, object], problems: Problems) -> None:
    identities = list(clusters.values())
    most = max(identities, key=identities.count, default=None)
    majority = name_some(name for name, identity in clusters.items() if identity == most)
    for name in (name for name, identity in clusters.items() if identity != most):
        problems.add(name, "vm_name", f"is a node of another cluster than {majority}; give each its own inventory")


def _refuse_harm(name: str, has: MachineConfig, wanted: MachineConfig, problems: Problems) -> None:
    """What the next site.yml would do, and could not undo."""
    if (endpoint := has.settings.get(ENDPOINT)) != wanted.settings.get(ENDPOINT):
        problems.add(name, "cluster_endpoint", f"the node's is {endpoint}; set that, or cluster_vip if it is a VIP")
    if lost := secrets_in(has.documents).keys() - secrets_in(wanted.documents).keys():
        problems.add(
            name, "talos_patches", f"site.yml would drop the secret {name_some(sorted(lost))}; {_RUN_DISCOVER}"
        )
    for path in has.differences(wanted):
        if path.startswith(("cluster.network.", "machine.systemDiskEncryption.")):
            problems.add(name, "talos_patches", f"site.yml would change {path} under the node; {_RUN_DISCOVER}")


ADOPTION = TalosAdoption
