"""k3s's part in `discover`, `adopt` and `release`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ....module_utils.changes import Change
from ....module_utils.errors import KilnError
from ...inventory.problems import Problems, name_some
from ...inventory.specs import Role
from ...kubernetes.api import Api, describe_errors
from ...kubernetes.kubeconfig import API_PORT
from ...kubernetes.labels import plan_labels
from ...kubernetes.nodes import Node, list_nodes
from ...model.machine import Machine
from ...nodes.ssh import Ssh
from ...nodes.waiting import for_each
from ...providers.adoption import Adoption, Description
from . import admission, layout, membership
from .config import setting
from .description import describe
from .endpoint import answering_vip, write_kubeconfig
from .files import wanted_taints
from .fleet import Fleet
from .installation import Installation, read_installation
from .installer import Installer, spec_of
from .takeover import TIDY_UP, plan_takeover

_PATIENCE = 60


class K3sAdoption(Adoption):
    def describe(self, machines: Sequence[Machine]) -> Description:
        answers, errors = for_each("reading k3s", machines, self._read)
        found = {name: each for name, each in answers.items() if each}
        lines = [f"{name}: left out of the cluster: {why}" for name, why in errors.items()]
        if not found:
            return Description(unexpressed=lines)
        # A tie goes to the cluster whose server is among them.
        votes = Counter(each.server_ca for each in sorted(found.values(), key=lambda each: not each.paths.is_server))
        ours = {name: each for name, each in found.items() if each.server_ca == votes.most_common(1)[0][0]}
        lines += [f"{name}: is of another k3s cluster; discover that by itself" for name in found if name not in ours]
        by_name = {machine.name: machine for machine in machines}
        nodes: dict[str, Node] = {}
        try:
            nodes = self._nodes([by_name[name] for name in ours if ours[name].paths.is_server], ours)
        except KilnError as error:
            lines.append(f"{name_some(ours)}: labels, taints and addresses may be missing: {error}")
        description = describe(by_name, ours, nodes)
        description.unexpressed[:0] = lines
        if strays := nodes.keys() - {each.node_name for each in ours.values()}:
            advice = "widen cluster_discover, or add them with vm_hypervisor: none"
            description.unexpressed.append(f"{name_some(sorted(strays))}: Nodes that are none of these VMs; {advice}")
        return description

    def inspect(self, machines: Sequence[Machine], problems: Problems) -> Mapping[str, Sequence[Change]]:
        if not machines:
            return {}
        answers, errors = for_each("reading k3s", machines, self._read)
        errors |= {name: "it has no k3s; adopt it in the group vms" for name in answers if not answers[name]}
        for name, why in errors.items():
            problems.add(name, "k3s", f"cannot be adopted: {why}")
        found = {name: each for name, each in answers.items() if each}
        if errors or not admission.admit(self.run, machines, found, problems):
            return {}
        # What it sees is how the nodes will be, which the run must not take for how they are.
        installer = Installer(Fleet(replace(self.run, check_mode=True, notes=[], _parts={})))
        try:
            self._preview(installer, machines, found)
        except KilnError as error:
            problems.add(self.run.cluster.name, "k3s", str(error))
        return installer.changes

    def take(self, machines: Sequence[Machine]) -> None:
        if not machines:
            return
        installer = Installer(fleet := Fleet(self.run))
        fleet.look(machines)
        with fleet.connect() as api:
            ready = api.wait_until_ready(_PATIENCE)
            nodes = list_nodes(api)

            def take_one(machine: Machine) -> None:
                found, node = self._read(machine), _node_of(machine, nodes)
                if found is None:
                    raise KilnError("its k3s has gone")
                script = TIDY_UP if found.is_kilns else plan_takeover(installer, machine, found, node).script()
                Ssh(self.run).run(machine, script, timeout=300)
                # Only to note which are the inventory's. A difference is for site.yml.
                if not self._label_changes(machine, node):
                    installer.label(api, machine, node)

            if errors := for_each("taking k3s over", machines, take_one)[1]:
                raise KilnError(describe_errors(errors))
            fleet.look(machines)
            write_kubeconfig(fleet, ready, answering_vip(fleet, api, timeout=0))

    def release(self, machines: Sequence[Machine]) -> None:
        """Kiln's files are k3s's ordinary ones, but for the condition that only `restore` would lift."""
        servers = [machine for machine in machines if machine.role is Role.CONTROL_PLANE and machine.running]
        script = f"if [ -e {layout.FOUNDED} ]; then rm {layout.FOUNDED}; systemctl daemon-reload; fi"
        if errors := for_each("releasing k3s", servers, lambda server: Ssh(self.run).run(server, script))[1]:
            raise KilnError(describe_errors(errors))

    def _read(self, machine: Machine) -> Installation | None:
        return read_installation(lambda script: Ssh(self.run).run(machine, script).stdout)

    def _label_changes(self, machine: Machine, node: Node) -> list[Change]:
        changes = plan_labels(node, spec_of(machine).labels, wanted_taints(self.run, spec_of(machine)))[0]
        return [change for change in changes if change.field.startswith(("label ", "taint "))]

    def _nodes(self, servers: list[Machine], found: Mapping[str, Installation]) -> dict[str, Node]:
        if not servers:
            raise KilnError("none of these VMs is a server")
        first = found[servers[0].name]
        port = int(setting(first.settings, "https-listen-port", str(API_PORT)))
        with Api(self.run, first.authority.issue(), port) as api:
            api.servers = servers
            return list_nodes(api)

    def _preview(self, installer: Installer, machines: Sequence[Machine], found: Mapping[str, Installation]) -> None:
        fleet = installer.fleet
        fleet.look(machines)
        if fleet.errors:
            raise KilnError(describe_errors(fleet.errors))
        fleet.check_encryption()
        with fleet.connect() as api:
            nodes = list_nodes(api)

            def preview(machine: Machine) -> None:
                own, seen, node = found[machine.name], fleet.seen[machine.name], _node_of(machine, nodes)
                if own.binary != seen.binary:
                    raise KilnError(f"its service runs {own.binary}; move that to {seen.binary}, in the unit too")
                if not own.is_kilns:
                    fleet.seen[machine.name] = plan_takeover(installer, machine, own, node).applied_to(seen)
                url = membership.join_url(fleet, machine, ())
                installer.configure(machine, version=own.version, server_url=url, server_ca=own.server_ca, start=False)
                installer.changes[machine.name] += self._label_changes(machine, node)

            if errors := for_each("comparing settings", machines, preview)[1]:
                raise KilnError(describe_errors(errors))


def _node_of(machine: Machine, nodes: Mapping[str, Node]) -> Node:
    if machine.hostname not in nodes:
        raise KilnError(f"the cluster has no Node {machine.hostname}; restart its k3s, which registers it")
    return nodes[machine.hostname]


ADOPTION = K3sAdoption
