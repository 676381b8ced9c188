"""Decides which cluster this run is about: the one whose secrets it has, or a new one."""

from __future__ import annotations

import shlex
from dataclasses import replace

from ...module_utils.errors import KilnError
from ..inventory.problems import name_some
from ..inventory.specs import ClusterSpec, Subject
from ..model.record import RENEWAL, SEED
from ..model.run import Run
from ..providers.registry import distributions
from ..state.folder import SECRETS, StateFolder
from ..state.secrets import FIRST, Secrets
from .rebuilds import was_built_with


def load_secrets(cluster: ClusterSpec) -> Secrets | None:
    state = StateFolder(cluster.state_dir)
    file = state.path / SECRETS
    content, vaulted = state.read(SECRETS), cluster.settings["cluster_secrets"]
    stored = None if content is None else Secrets.parse(content, str(file))
    given = None if vaulted is None else Secrets.parse(vaulted, "cluster_secrets")
    if stored and given and (stored.id, stored.seed) != (given.id, given.seed):
        raise KilnError(f"cluster_secrets and {file} belong to different clusters; remove the one that is out of date")
    secrets = stored.with_renewals(given.renewals) if stored and given else stored or given
    if secrets and secrets.cluster != cluster.name:
        raise KilnError(
            f"cluster_name: the secrets belong to the cluster {secrets.cluster}, not {cluster.name}. A cluster cannot "
            "be renamed: restore the name, or give the new cluster its own cluster_state_dir and cluster_secrets"
        )
    return secrets


def refuse_if_secrets_are_lost(run: Run) -> None:
    """Stop if VMs that look like this inventory's exist, but not under the secrets that this run has."""
    if run.known_secrets and not run.secrets_are_new:
        return
    names = {name for node in run.inventory.nodes.values() for name in (node.name, node.vm_name)}
    ours = [vm for survey in run.surveys.values() for vm in survey.vms if {vm.name, vm.provenance.host} & names]
    if ours:
        raise KilnError(
            f"{name_some(vm.name for vm in ours)} belong to a cluster named {run.cluster.name} (id {ours[0].owner}), "
            f"but its secrets are not in {run.state.path}. Restore {SECRETS} there from a colleague or a backup, or "
            f"set cluster_secrets. To start over, run destroy with -e confirm={run.cluster.name}/{ours[0].owner}. "
            "If that cluster is somebody else's, choose another cluster_name and vm_name"
        )


def refuse_wrong_seed(run: Run) -> None:
    """The id alone makes the VMs this cluster's. With another seed, all would look due for a rebuild."""
    secrets = run.known_secrets
    if secrets is None:
        return
    marks = [vm.provenance for survey in run.surveys.values() for vm in survey.vms if vm.owner == secrets.id]
    verdicts = {
        mark.host: was_built_with(secrets, mark.built, node)
        for mark in marks
        if (node := run.inventory.nodes.get(mark.host))
    }
    if noted := {mark.host: mark.record.facts[SEED] for mark in marks if SEED in mark.record.facts}:
        verdicts = {host: digest == secrets.digest(SEED) for host, digest in noted.items()}
    if False in verdicts.values() and True not in verdicts.values():
        raise KilnError(
            f"{_source(run)}: its seed is not the one that {name_some(verdicts)} were built with; "
            f"restore the cluster's {SECRETS} from a colleague or a backup"
        )


def note_seed(run: Run) -> None:
    """In the first marks of a cluster that has no derived MAC to know its seed by."""
    derives = any(not nic.mac for node in run.inventory.nodes.values() if not node.bare for nic in node.nics)
    if not (run.records.copies or run.unobserved) and (run.operation == "adopt" or not derives):
        run.remember(facts={SEED: run.secrets.digest(SEED)})


def refuse_stale_secrets(run: Run) -> None:
    named = {run.record.facts.get(RENEWAL, FIRST), *(each for ids in run.record.standing.values() for each in ids)}
    if run.known_secrets and not all(map(run.known_secrets.renewal, named - {FIRST})):
        raise KilnError(
            f"{_source(run)}: is older than the cluster's last rotation, and its keys open nothing; "
            f"get the {SECRETS} of whoever ran rotate, or the newest backup's"
        )


def start_with_newest(run: Run) -> None:
    """A cluster that is made anew from old secrets must not fall back on what was rotated away."""
    secrets = run.known_secrets
    if secrets and secrets.renewals and not (run.records.copies or run.unobserved):
        run.remember(facts={RENEWAL: secrets.renewals[-1].id})
        for subject in Subject:
            if subject not in run.record.standing and (newest := secrets.all_generations(subject)[0]) != FIRST:
                run.put_in_force(subject, newest)


def vault_advice(run: Run) -> list[str]:
    """For the end of a run that may have added to the secrets, which a job's folder would not keep."""
    vaulted, content = run.cluster.settings["cluster_secrets"], run.state.read(SECRETS)
    if content is None or not run.may_change:
        return []
    is_due = run.operation == "adopt"
    if vaulted:
        stored, given = Secrets.parse(content, SECRETS), Secrets.parse(vaulted, "cluster_secrets")
        is_due = is_due and stored.sections != given.sections
        is_due |= bool(stored.sections.keys() - given.sections.keys() and run.operation == "site")
        is_due |= not all(given.renewal(each.id) for each in stored.renewals)
    return (
        [f"The secrets have grown. Put what this prints into the inventory:\n  {vault_command(run)}"] if is_due else []
    )


def vault_command(run: Run) -> str:
    return f"ansible-vault encrypt_string --stdin-name cluster_secrets < {shlex.quote(str(run.state.path / SECRETS))}"


def _source(run: Run) -> str:
    return "cluster_secrets" if run.cluster.settings["cluster_secrets"] else str(run.state.path / SECRETS)


def mint_secrets(run: Run) -> Secrets:
    """The run's secrets: new ones if there are none, and with the distribution's section if it lacks that."""
    secrets = run.known_secrets or Secrets.mint(run.cluster.name)
    name = run.cluster.distribution
    if (
        name not in secrets.sections
        and not run.record.founded
        and (section := distributions()[name].mint(run.inventory))
    ):
        secrets = replace(secrets, sections={**secrets.sections, name: section})
    if (secrets != run.known_secrets or run.secrets_are_new) and run.unobserved:
        reasons = "\n".join(f"- {hypervisor}: {reason}" for hypervisor, reason in run.unobserved.items())
        places = "hypervisor" if run.unobserved.keys() <= run.inventory.hypervisors.keys() else "machine"
        raise KilnError(f"A new cluster needs every {places} to answer, as it may already exist on one:\n{reasons}")
    run.secrets_are_new = False
    return secrets


def owner_of(run: Run) -> str | None:
    """The cluster's id: from its secrets or, to destroy a cluster that has lost them, from `confirm`."""
    confirmed_id = run.confirm.partition("/")[2] if run.operation == "destroy" else ""
    if run.known_secrets and confirmed_id not in ("", run.known_secrets.id):
        raise KilnError(
            f"confirm: the cluster in {run.state.path} has the id {run.known_secrets.id}, not {confirmed_id}"
        )
    return run.known_secrets.id if run.known_secrets else confirmed_id or None
