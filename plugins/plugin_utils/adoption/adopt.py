"""Takes over the inventory's unmarked machines and their cluster, up to the marks. Refusals come before any change."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ...module_utils.changes import Change
from ...module_utils.errors import KilnError
from ..inventory.problems import Problems, name_some
from ..inventory.specs import Role
from ..kubernetes.api import describe_errors
from ..kubernetes.nodes import list_nodes
from ..model.machine import Machine
from ..model.run import Run
from ..nodes.access import has_ssh, write_access_files
from ..nodes.ssh import Ssh
from ..nodes.waiting import for_each
from ..operations.claims import claim
from ..operations.steps import steps_for
from ..output import say, warn
from ..planning.orders import is_newcomer
from ..planning.planner import plan_machines
from ..planning.roster import locate, take_roster
from ..providers.adoption import adoption_for
from ..providers.backend import Intent
from ..state.folder import SECRETS
from ..state.secrets import Secrets
from .guests import Guest, add_key, ask_guests


def adopt(run: Run) -> list[Machine]:
    """Gives the machines that are now ready for their marks."""
    if run.unobserved:
        raise KilnError(f"adopt needs an answer from all that the cluster may be on: {describe_errors(run.unobserved)}")
    problems = Problems()
    run.known_secrets = run.known_secrets or Secrets.mint(run.cluster.name)
    run.prepared = True  # Nothing is built, so the distribution has nothing to fetch.
    take_roster(run, problems)
    newcomers = list(filter(is_newcomer, run.machines.values()))
    _check_presence(run, newcomers, problems)
    guests = _log_in(run, newcomers, problems)
    adoption = adoption_for(run)
    members = [machine for machine in newcomers if machine.role is not Role.VM] if adoption else []
    of_cluster = adoption.inspect(members, problems) if adoption and members else {}
    problems.raise_any()
    if members:
        _check_membership(run, members, problems)
    of_vms = plan_machines(run, Intent.ADOPT, (), problems).differences
    for warning in problems.warnings:
        warn(warning)
    newcomers = [run.machines[machine.name] for machine in newcomers]
    say(_describe(run, newcomers, {m.name: [*of_vms[m.name], *of_cluster.get(m.name, ())] for m in newcomers}))
    if run.check_mode or not newcomers:
        return newcomers
    claim(run)
    run.state.write(SECRETS, run.secrets.dumps())
    _add_keys(run, [machine for machine in newcomers if machine.name in guests], guests)
    if adoption and members:
        adoption.take([run.machines[machine.name] for machine in members])
    return newcomers


def _check_presence(run: Run, newcomers: Sequence[Machine], problems: Problems) -> None:
    problems.raise_any()
    if not any(machine.exists for machine in run.machines.values()):
        names = name_some(node.vm_name for node in run.inventory.nodes.values()) or "any node"
        raise KilnError(f"there is nothing to adopt: no VM is named {names}; correct vm_name, or run discover")
    for machine in newcomers:
        if not machine.running and machine.role is not Role.VM and run.cluster.distribution != "none":
            problems.add(machine.name, "vm_state", "its VM is stopped, so it cannot tell of its cluster; start it")
    if missing := [m.name for m in run.machines.values() if not m.exists and not m.leaving]:
        run.notes.append(f"{name_some(missing)}: there is nothing to adopt, so site.yml would add it as a new node")


def _log_in(run: Run, newcomers: Sequence[Machine], problems: Problems) -> dict[str, Guest]:
    write_access_files(run, for_user=False)
    guests, errors = ask_guests(run, [m for m in newcomers if m.answers and has_ssh(m) and not m.bare])
    errors |= {name: "/etc/ssh has no host key to know it by" for name, guest in guests.items() if not guest.host_key}
    for name, error in errors.items():
        escape = "; to adopt it without a login, set vm_boot_timeout: 0" if run.machines[name].role is Role.VM else ""
        problems.add(name, "vm_user", f"cannot log in: {error}{escape}")
    problems.raise_any()
    return guests


def _check_membership(run: Run, members: Sequence[Machine], problems: Problems) -> None:
    """The quorum guard can only count servers that it knows."""
    if (steps := steps_for(run)) is None:
        return
    with steps.connect() as api:
        api.wait_until_ready(0)
        nodes, voters = list_nodes(api), steps.etcd_members(api) if steps.has_etcd else []
    for machine in members:
        if machine.hostname not in nodes:
            advice = f"set it to the machine's own, one of {name_some(nodes)}"
            problems.add(machine.name, "vm_hostname", f"the cluster has no Node {machine.hostname}; {advice}")
    known = {machine.hostname for machine in run.members if machine.exists}
    for name in sorted(set(voters) - known):
        advice = "add its machine there, with vm_hypervisor: none if it is no VM, or first remove it from etcd"
        problems.add(name, "control_plane", f"is a member of etcd, and not in the inventory; {advice}")
    if strays := sorted(nodes.keys() - known - set(voters)):
        run.notes.append(f"{name_some(strays)}: in the cluster and not in the inventory, so Kiln leaves it alone")


def _add_keys(run: Run, machines: Sequence[Machine], guests: Mapping[str, Guest]) -> None:
    """A guest that Kiln could not get into again is not marked."""
    _, errors = for_each("adding Kiln's key", machines, lambda machine: add_key(run, machine, guests[machine.name]))
    if not errors:
        for machine in machines:
            locate(run, machine)
        write_access_files(run, for_user=False)
        _, errors = for_each("trying Kiln's key", machines, lambda machine: Ssh(run).run(machine, "true"))
    if errors:
        raise KilnError(
            "Nothing was marked, because Kiln cannot log in with its own key. Its sshd must read "
            f"~/.ssh/authorized_keys, and serve the host keys in /etc/ssh. {describe_errors(errors)}"
        )


def _describe(run: Run, newcomers: Sequence[Machine], differences: Mapping[str, Sequence[Change]]) -> str:
    if not newcomers:
        return "Every machine that exists bears the cluster's mark already."
    lines = [f"These machines {'would be' if run.check_mode else 'are'} adopted:"]
    for machine in newcomers:
        what = f"VM {machine.other.id} on {machine.hypervisor}" if machine.other else "no VM"
        lines.append(f"  {machine.name}: {what}, {machine.role.value.replace('_', ' ')}, {machine.address or 'silent'}")
    listed = [f"  {name}: {change}" for name, changes in differences.items() for change in changes]
    heading = "They differ from the inventory, and site.yml would act on this:"
    return "\n".join([*lines, *([heading, *listed] if listed else ["They match the inventory."])])
