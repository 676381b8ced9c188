"""Opens a run from a task: its inventory, its selection, and what its play adds to the variables."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ansible import constants, context
from ansible.errors import AnsibleError
from ansible.template import trust_as_template

from ...module_utils.errors import KilnError
from ..inventory.problems import Problems
from ..inventory.specs import Inventory
from ..inventory.variable import Scope
from ..model.run import Run
from ..model.stages import ALL_STAGES, select_stages
from ..output import plain, warn
from ..resolving.connection import SUDO_PASSWORDS
from ..resolving.reader import LAYER
from ..resolving.resolve import Source, all_variables, resolve
from .store import RunStore

_NEED_CONFIRMING = {
    "destroy": "erases the data of",
    "restore": "erases the data of",
    "adopt": "lets Kiln change and delete the machines of",
    "release": "ends Kiln's care of",
    "rotate": "ends the present credentials of",
    "abandon": "gives up the disks on a hypervisor of",
}
_LOCKSTEP_STRATEGIES = ("linear", "debug")
_IN_THE_INVENTORY = "put it in the inventory, such as group_vars/all.yml, or pass it with -e"


class PlayVariables(dict[str, str]):
    """Those with which the run was opened, as they were written."""


@dataclass
class Place:
    """The place in a playbook at which one of Kiln's tasks runs."""

    task: Any
    templar: Any
    variables: Mapping[str, Any]
    play_context: Any

    def value(self, name: str, default: Any = None) -> Any:
        return plain(self.templar.template(self.variables.get(name, default)))

    def refuse_free_strategy(self) -> None:
        if not (strategy := str(self.task.get_play().strategy)).endswith(_LOCKSTEP_STRATEGIES):
            raise KilnError(
                f"strategy: Kiln plans once for all hosts, which {strategy} does not wait for; "
                "give the play with Kiln's roles strategy: linear"
            )

    def open(self, store: RunStore, operation: str) -> Run:
        problems = Problems()
        inventory = resolve(
            self.source(problems, operation),
            problems,
            needs_nodes=operation not in ("destroy", "release", "discover"),
            needs_access=operation != "render",
        )
        for warning in problems.warnings:
            warn(warning)
        if problems.errors:
            store.save_rejected(inventory)
        problems.raise_any()
        selection = self._selection(inventory)
        if operation in ("site", "restore"):
            self._refuse_to_revive(inventory, selection)
        run = Run(
            inventory,
            operation=operation,
            selection=selection,
            limited=selection != {*inventory.nodes, *inventory.hypervisors},
            check_mode=bool(self.task.check_mode),
            scratch_dir=store.create(),
            confirm=self.value("confirm") or "",
            stages=select_stages(
                self.value("ansible_run_tags", []), self.value("ansible_skip_tags", []), self.task.tags
            ),
        )
        run.keep(PlayVariables({key: str(value) for key, value in self._of_the_play.items()}))
        return run

    def refuse_late_variables(self, run: Run) -> None:
        problems = Problems()
        for key, value in self._of_the_play.items():
            if run.part(PlayVariables).get(key) != str(value):
                advice = f"Kiln had read its variables by then; {_IN_THE_INVENTORY}"
                problems.add(self._host, key, f"is set by a later play or role than preflight's, and {advice}")
        problems.raise_any()

    @property
    def inventories(self) -> list[Path]:
        return [Path(source) for source in self.value("ansible_inventory_sources", [])]

    @property
    def _ssh_defaults(self) -> dict[str, Any]:
        # The context has this host's own password, if it has one, and that is not for the others.
        typed = None if any(name in self.variables for name in SUDO_PASSWORDS) else self.play_context.become_pass
        return {
            "ansible_user": context.CLIARGS.get("remote_user"),
            "ansible_private_key_file": context.CLIARGS.get("private_key_file"),
            "ansible_host_key_checking": constants.HOST_KEY_CHECKING,
            "ansible_become_password": typed,
        }

    @property
    def _host(self) -> str:
        return str(self.variables["inventory_hostname"])

    @cached_property
    def _of_the_host(self) -> Mapping[str, Any]:
        return dict(self.variables["hostvars"].raw_get(self._host))

    @cached_property
    def _of_the_play(self) -> dict[str, Any]:
        """Kiln's variables that come from the play, a role or the task, none of which `hostvars` has."""
        names, own = {variable.name for variable in all_variables()}, self._of_the_host
        declared = {*self.task.get_play().vars, *self.task.get_vars()}
        return {
            str(key): value
            for key, value in self.variables.items()
            if str(key).partition(LAYER)[0] in names
            if key in declared or key not in own or (own[key] is not value and own[key] != value)
        }

    def source(self, problems: Problems, operation: str) -> Source:
        """A play may set what holds for the whole cluster. What describes a host must be there for every playbook."""
        cluster_wide = {variable.name for variable in all_variables() if Scope.CLUSTER in variable.scope}
        given = {}
        for key in self._of_the_play:
            if key.partition(LAYER)[0] in cluster_wide:
                given[key] = self.value(key)
            else:
                problems.add(self._host, key, f"describes hosts, so a play or role cannot set it; {_IN_THE_INVENTORY}")
        hostvars = self.variables["hostvars"]
        # One that this host lacks may be a role's default, which another host's own value beats.
        overriding = {key: value for key, value in given.items() if key in self._of_the_host}
        if operation == "discover" and "cluster_name" not in self.variables:
            given["cluster_name"] = "discovered"
        first = next((source for source in self.inventories if source.exists()), Path.cwd()).absolute()
        return Source(
            plain(self.variables["groups"]),
            lambda host: ChainMap(overriding, hostvars[host], given) if given else hostvars[host],
            first if first.is_dir() else first.parent,
            self._render,
            plain(self._ssh_defaults),
        )

    def _selection(self, inventory: Inventory) -> frozenset[str]:
        """A play on localhost, or on just the hypervisors, stands for the whole cluster."""
        hosts = frozenset({*inventory.nodes, *inventory.hypervisors})
        selection = hosts.intersection(plain(self.variables["ansible_play_hosts_all"]))
        if selection in (frozenset(), frozenset(inventory.hypervisors)) and not self.variables.get("ansible_limit"):
            return hosts
        if not selection:
            raise KilnError("--limit selects none of the cluster's nodes or hypervisors")
        return selection

    def _refuse_to_revive(self, inventory: Inventory, selection: frozenset[str]) -> None:
        """`-e vm_state=stopped` is meant for the nodes that there are, but it beats `absent` too."""
        extra_vars = self.task.get_variable_manager().extra_vars
        if "vm_state" not in extra_vars:
            return
        problems, given = Problems(), extra_vars.pop("vm_state")
        try:
            for node in inventory.nodes.values():
                is_absent = str(self.variables["hostvars"][node.name].get("vm_state")).strip().lower() == "absent"
                if is_absent and node.state != "absent" and selection.intersection([node.name, *node.hypervisors]):
                    advice = "name the other nodes with --limit, or take this one out of the inventory"
                    problems.add(node.name, "vm_state", f"is absent in the inventory, which -e would undo; {advice}")
        finally:
            extra_vars["vm_state"] = given
        problems.raise_any()

    def _render(self, host: str, template: str) -> str:
        hostvars = self.variables["hostvars"]
        try:
            variables = {**hostvars.raw_get(host), "hostvars": hostvars}
            templar = self.templar.copy_with_new_env(available_variables=variables)
            return str(plain(templar.template(trust_as_template(template), escape_backslashes=False)))
        except AnsibleError as error:
            raise KilnError(f"the template cannot be rendered: {str(error).splitlines()[0]}") from None


def require_operation(run: Run, operation: str) -> None:
    """For a step whose survey, and whose need of consent, follow from what the run was opened for."""
    if run.operation != operation:
        advice = f"run the role preflight with preflight_operation: {operation} first"
        raise KilnError(f"this run was opened for {run.operation}; {advice}")


def check_consent(run: Run, operation: str) -> None:
    name = run.cluster.name
    if operation != "site" and run.stages != ALL_STAGES:
        raise KilnError(f"only site has stages, and {operation} runs whole; leave out --tags and --skip-tags")
    if operation == "destroy" and run.limited:
        raise KilnError("destroy takes the whole cluster, so it refuses --limit; for one node, set vm_state: absent")
    if operation in ("adopt", "release", "abandon", "stop", "start", "rotate") and run.limited:
        raise KilnError(f"{operation} takes the whole cluster, so it refuses --limit")
    if operation in _NEED_CONFIRMING and not run.check_mode and str(run.confirm).partition("/")[0] != name:
        raise KilnError(
            f"{operation} {_NEED_CONFIRMING[operation]} the cluster {name}; to go on, add -e confirm={name}"
        )
