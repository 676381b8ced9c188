"""Describes unmarked VMs, and the cluster on them, as an inventory. Changes nothing."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ...module_utils.errors import KilnError
from ..inventory.problems import Problems, name_some
from ..inventory.specs import FIRST_NIC, Inventory, Role
from ..inventory.variables import NODE_VARIABLES
from ..kubernetes.api import describe_errors
from ..model.run import Run
from ..model.survey import OtherVm, Survey
from ..nodes.access import has_ssh
from ..planning.roster import take_roster
from ..providers.adoption import Description, adoption_for
from ..providers.registry import distributions
from ..resolving.resolve import GROUPS, Source, resolve
from ..state.secrets import Secrets
from .guests import Guest, ask_guests

Variables = dict[str, Any]

_SHORT_FORMS = {variable.name for variable in NODE_VARIABLES}
_LOGIN = ("vm_first_boot", "vm_user", "vm_ssh_keys")
# Only the user can know these for sure.
_USERS_FIRST = ("vm_image", "vm_user")


@dataclass
class Discovery:
    cluster: Variables = field(default_factory=dict)
    nodes: dict[str, Variables] = field(default_factory=dict)  # By inventory name.
    roles: dict[str, Role] = field(default_factory=dict)
    unexpressed: list[str] = field(default_factory=list)


class Discoverer:
    def __init__(self, run: Run, source: Source, for_all: Mapping[str, Any]) -> None:
        """`for_all` has the variables of the group `all`, which say how to log in to the nodes."""
        self._run, self._source, self._for_all = run, source, for_all
        self._found = Discovery()
        self._vms: dict[str, OtherVm] = {}
        self._nics: dict[str, list[Variables]] = {}

    def discover(self) -> Discovery:
        run, found = self._run, self._found
        if run.unobserved:
            raise KilnError(f"discover needs every hypervisor to answer: {describe_errors(run.unobserved)}")
        self._choose()
        # The VMs as `adopt` would see them, with secrets that are thrown away.
        trial = Run(self._resolved(Problems()), "discover", frozenset(), False, True, run.scratch_dir)
        trial.known_secrets, trial.surveys = Secrets.mint(run.cluster.name), self._chosen_surveys()
        take_roster(trial, Problems())
        self._ask(trial)
        problems = Problems()
        self._resolved(problems)
        found.unexpressed += [*problems.errors, *problems.warnings]
        found.nodes = {name: self._variables(name) for name in self._vms}
        return found

    def _choose(self) -> None:
        run, found = self._run, self._found
        for vm in sorted((vm for survey in run.surveys.values() for vm in survey.others), key=lambda vm: vm.name):
            name = re.sub(r"[^\w.-]", "-", vm.name) + ("-vm" if vm.name in run.inventory.hypervisors else "")
            if vm.refusal or name in self._vms:
                why = vm.refusal or "another VM has its name; rename either"
                found.unexpressed.append(f"{vm.name} ({vm.id} on {vm.hypervisor}) is left out: {why}")
                continue
            self._vms[name], self._nics[name] = vm, [dict(nic) for nic in vm.nics]
            variables = {
                key: v for key, v in vm.variables.items() if key not in _USERS_FIRST or key not in self._for_all
            }
            variables |= {"vm_name": vm.name} if name != vm.name else {}
            variables |= {"vm_hypervisor": vm.hypervisor} if len(run.inventory.hypervisors) > 1 else {}
            variables |= {} if vm.running else {"vm_state": "stopped"}
            found.nodes[name] = variables | ({"vm_hostname": name.replace("_", "-")} if "_" in name else {})
            found.roles[name] = Role.VM
            found.unexpressed += [f"{name}: {line}" for line in vm.unexpressed]
        if not self._vms:
            patterns = name_some(run.cluster.settings["cluster_discover"])
            advice = "cluster_discover: no VM that could be adopted is named like {}; correct the patterns"
            raise KilnError("\n".join([advice.format(patterns), *found.unexpressed]))

    def _chosen_surveys(self) -> dict[str, Survey]:
        chosen = list(self._vms.values())
        return {
            name: replace(survey, others=tuple(vm for vm in survey.others if vm in chosen))
            for name, survey in self._run.surveys.items()
        }

    def _ask(self, trial: Run) -> None:
        found, adoption = self._found, adoption_for(trial)
        running = [machine for machine in trial.machines.values() if machine.running and machine.other]
        members_have_ssh = distributions()[trial.cluster.distribution].first_boot is None
        description = Description()
        if adoption and not members_have_ssh:
            description = adoption.describe(running)
        guests, errors = ask_guests(trial, [m for m in running if has_ssh(m) and m.name not in description.roles])
        if adoption and members_have_ssh:
            description = adoption.describe([machine for machine in running if machine.name in guests])
        for name, error in errors.items():
            found.nodes[name]["vm_boot_timeout"] = 0
            found.unexpressed.append(f"{name} is written as a plain VM, as Kiln could not log in: {error}")
        for name, guest in guests.items():
            self._learn(name, guest)
        for name in () if members_have_ssh else description.roles:
            found.nodes[name] = {key: value for key, value in found.nodes[name].items() if key not in _LOGIN}
        for name, variables in description.nodes.items():
            found.nodes[name] |= variables
        for name, nics in description.nics.items():
            self._nics[name] = [nic | nics.get(nic["mac"], {}) for nic in self._nics[name]]
        found.roles |= description.roles
        distribution = trial.cluster.distribution if description.roles else "none"
        found.cluster = {
            "cluster_name": trial.cluster.name,
            "cluster_distribution": distribution,
            **description.cluster,
        }
        found.unexpressed += description.unexpressed
        if stopped := [name for name, vm in self._vms.items() if not vm.running and description.roles]:
            found.unexpressed.append(
                f"{name_some(stopped)}: stopped, so written as a plain VM; start it if it is a node"
            )

    def _learn(self, name: str, guest: Guest) -> None:
        """The guest knows better than its hypervisor what it has."""
        variables = self._found.nodes[name]
        variables |= {"vm_user": guest.user}
        variables |= {"vm_hostname": guest.hostname.lower()} if re.fullmatch(r"[A-Za-z0-9.-]+", guest.hostname) else {}
        self._nics[name] = [nic | dict(guest.nics.get(nic["mac"], {})) for nic in self._nics[name]]

    def _variables(self, name: str) -> Variables:
        first, *more = self._nics[name] or [{}]
        variables = self._found.nodes[name] | {f"vm_{key}": first[key] for key in first if f"vm_{key}" in _SHORT_FORMS}
        rest = {key: value for key, value in first.items() if f"vm_{key}" not in _SHORT_FORMS}
        nics = ({FIRST_NIC: rest} if rest else {}) | {f"net{index}": nic for index, nic in enumerate(more, 1)}
        variables |= {"vm_nics": nics} if nics else {}
        is_plain = variables.get("vm_hostname") == name
        return {key: v for key, v in variables.items() if v is not None and not (key == "vm_hostname" and is_plain)}

    def _resolved(self, problems: Problems) -> Inventory:
        """A host of the same name in the user's inventory may say how it is reached."""
        source, found = self._source, self._found
        hypervisors = self._run.inventory.hypervisors
        groups = {name: [host for host in hosts if host in hypervisors] for name, hosts in source.groups.items()}
        groups |= {group: [name for name in self._vms if found.roles[name] is role] for group, role in GROUPS.items()}
        fixed = {**found.cluster, "cluster_groups": {}}

        def variables_of(host: str) -> Mapping[str, Any]:
            given: Any = source.variables_of(host) if host in source.groups["all"] else self._for_all
            return ChainMap(fixed, self._variables(host) if host in self._vms else {}, given)

        has_members = any(role is not Role.VM for role in found.roles.values())
        return resolve(replace(source, groups=groups, variables_of=variables_of), problems, needs_nodes=has_members)
