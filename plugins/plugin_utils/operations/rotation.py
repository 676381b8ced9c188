"""`rotate`: settles what is renewed, stores the new secrets, and takes the cluster through the passes."""

from __future__ import annotations

import secrets
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from ...module_utils.errors import KilnError
from ..inventory.problems import Problems, name_some
from ..inventory.specs import Subject
from ..kubernetes.api import describe_errors
from ..kubernetes.nodes import Node
from ..model.record import RENEWAL, ROTATING, Rotating
from ..model.run import Run
from ..nodes.access import has_ssh, write_access_files
from ..output import say
from ..planning.identity import vault_command
from ..providers.registry import load
from ..state.folder import SECRETS
from ..state.secrets import Renewal, Secrets
from .backup import take_backup
from .claims import claim
from .passes import Pass, Rotator, Trust
from .quorum import Quorum
from .schedule import Turn, Verb, batched, in_order
from .ssh_rotator import SshRotator
from .steps import Steps, member_steps

_VARIABLE = "cluster_rotate"
_PATIENCE = 60
# Whoever leaves the team may have seen new secrets that were stored and never used.
_UNUSED_FOR = timedelta(days=7)


@dataclass
class Progress:
    ahead: tuple[str, ...] = ()  # The titles of the passes that this run has to take.
    acted: bool = False  # In the pass that the record names.


def begin(run: Run) -> list[str]:
    """Gives the steps. All that can be refused is refused before the secrets, the marks or a node change."""
    if run.known_secrets is None or not run.records.copies:
        raise KilnError(f"cluster {run.cluster.name} has nothing to rotate; run site.yml first")
    if run.unobserved:
        raise KilnError(f"every node must get the new secrets, but {name_some(run.unobserved)} did not answer")
    resumed = run.record.rotating
    rotating = _resume(run, resumed) if resumed else Rotating(secrets.token_hex(4), _subjects(run))
    passes = _passes(run, rotating)[rotating.done :]
    steps = None if resumed else member_steps(run)
    lines = [f"take an {steps.snapshot_of} snapshot"] if steps and steps.snapshot_of else []
    lines += [each.title + (", in turns" if each.give else "") for each in passes]
    if not resumed:
        _check_nodes(run, rotating.subjects)
    heading = "These steps would be taken:" if run.check_mode else "These steps follow:"
    say("\n".join([heading, *(f"  {number}. {line}" for number, line in enumerate(lines, 1))]))
    claim(run)
    if not resumed:
        rotating = _start(run, steps, rotating, takes_turns=any(each.give for each in passes))
    if not run.check_mode:
        run.remember(facts={ROTATING: str(rotating)})
        run.keep(Progress(tuple(each.title for each in passes)))
    return lines


def enter(run: Run) -> None:
    """Name the next pass in the record, once the last one has been seen to its end."""
    rotating = _advance(run)
    current = _passes(run, rotating)[rotating.done]
    say(f"  {current.title}")
    if current.trust:
        old = [each for each in run.secrets.generations(current.subject) if each != rotating.id][:1]
        order = {Trust.ACCEPTED: [*old, rotating.id], Trust.IN_FORCE: [rotating.id, *old], Trust.ALONE: [rotating.id]}
        run.put_in_force(current.subject, *order[current.trust])


def act(run: Run) -> None:
    if run.records.stale or run.failures:
        raise KilnError("\n".join(["The marks do not say how far rotate has come, so it stops here.", *run.failures]))
    write_access_files(run, for_user=True)
    current_pass(run).act()
    run.part(Progress).acted = True


def end(run: Run) -> None:
    rotating = _advance(run)
    if rotating.done < len(_passes(run, rotating)):
        raise KilnError("a pass was skipped, so the old secrets still hold; run rotate again")
    for subject in run.record.standing:
        run.put_in_force(Subject(subject), run.secrets.generations(Subject(subject))[0])
    run.remember(facts={ROTATING: None})
    write_access_files(run, for_user=True)
    if (steps := member_steps(run)) and not set(rotating.subjects) <= SshRotator.stored:
        steps.conclude(run.operation)
    run.notes.append(f"Rotated: {', '.join(rotating.subjects)}.")


def current_pass(run: Run) -> Pass:
    rotating = _rotating(run)
    return _passes(run, rotating)[rotating.done]


def rotation_turns(run: Run, nodes: Mapping[str, Node], down: Collection[str]) -> list[Turn]:
    """Pods keep running through them."""
    current = current_pass(run)
    batches = batched(run, in_order(current.lacking(), nodes, down))
    return [Turn(Verb.ROTATE, tuple(m.name for m in batch), detail=current.subject, live=True) for batch in batches]


def _rotating(run: Run) -> Rotating:
    if run.record.rotating is None:
        raise KilnError("no rotation has begun; use the role kiln.cluster.rotate")
    return run.record.rotating


def _advance(run: Run) -> Rotating:
    rotating, progress = _rotating(run), run.part(Progress)
    if progress.acted:
        if lacking := [machine.name for machine in current_pass(run).lacking()]:
            raise KilnError(f"{name_some(lacking)} had no turn, so the old secrets still hold; run rotate again")
        rotating, progress.acted = replace(rotating, done=rotating.done + 1), False
        run.remember(facts={ROTATING: str(rotating)})
    return rotating


def _rotator(run: Run, subject: Subject, rotation: str = "") -> Rotator | None:
    if subject in SshRotator.stored:
        return SshRotator(run, rotation)
    if run.cluster.distribution == "none" or not run.record.founded:
        return None
    rotator: Rotator = load("distributions", run.cluster.distribution, "rotator")(run, rotation)
    return rotator


def _rotators(run: Run, rotating: Rotating) -> dict[Subject, Rotator]:
    return {subject: found for subject in rotating.subjects if (found := _rotator(run, subject, rotating.id))}


def _passes(run: Run, rotating: Rotating) -> list[Pass]:
    return [each for subject, rotator in _rotators(run, rotating).items() for each in rotator.passes(subject)]


def _subjects(run: Run) -> tuple[Subject, ...]:
    asked, problems, subjects = run.cluster.settings[_VARIABLE], Problems(), []
    if not asked:
        raise KilnError(f"{_VARIABLE}: say what to renew, as -e {_VARIABLE}=all, or some of {','.join(Subject)}")
    for subject in (subject for subject in Subject if subject in asked or "all" in asked):
        rotator = _rotator(run, subject)
        why = rotator.why_not(subject) if rotator else "the cluster has no Kubernetes"
        if not why:
            subjects.append(subject)
        elif subject in asked:
            problems.add(run.cluster.name, _VARIABLE, f"{subject} cannot be rotated: {why}; leave it out")
        elif rotator and subject not in SshRotator.stored:
            run.notes.append(f"Not rotated: {subject}, as {why}.")
    if not (subjects or problems.errors):
        problems.add(run.cluster.name, _VARIABLE, "no node has a secret of Kiln's, so there is nothing to rotate")
    problems.raise_any()
    return tuple(subjects)


def _resume(run: Run, rotating: Rotating) -> Rotating:
    if set(run.cluster.settings[_VARIABLE]) not in (set(), {"all"}, set(rotating.subjects)):
        raise KilnError(f"{_VARIABLE}: a rotation is unfinished; finish it first, with {','.join(rotating.subjects)}")
    run.notes.append(f"This run went on with an unfinished rotation of {', '.join(rotating.subjects)}.")
    return rotating


def _check_nodes(run: Run, subjects: Sequence[Subject]) -> None:
    problems, rotators = Problems(), _rotators(run, Rotating("", tuple(subjects))).values()
    for machine in {machine.name: machine for rotator in rotators for machine in rotator.machines}.values():
        if machine.spec is None:
            problems.add(machine.name, "cluster_prune", "it has left the inventory; add it again, or prune it")
        elif not machine.running:
            problems.add(machine.name, "vm_state", "stopped, it would miss the new secrets; start it, or set absent")
        elif machine.awaited and has_ssh(machine) and not machine.reached:
            problems.add(machine.name, "vm_state", "it does not answer over SSH; mend or replace it, or set absent")
    problems.raise_any()


def _start(run: Run, steps: Steps | None, rotating: Rotating, *, takes_turns: bool) -> Rotating:
    if steps is None:
        return _store(run, rotating)
    with steps.connect() as api:
        server = api.wait_until_ready(min(steps.timeout, _PATIENCE))[0]
        if takes_turns and (quorum := Quorum.observe(run, steps, api)).down:
            raise KilnError(f"every server must get the new secrets: {quorum.describe_down('')}")
    states = steps.observe([m for m in run.members if m.running and not m.leaving]) if takes_turns else {}
    if silent := {name: state.error for name, state in states.items() if state.error}:
        raise KilnError(f"every node must get the new secrets; mend, replace or remove {describe_errors(silent)}")
    rotating = _store(run, rotating)
    if steps.snapshot_of and not run.check_mode:
        take_backup(run, steps, server, "before-rotate")
    return rotating


def _store(run: Run, rotating: Rotating) -> Rotating:
    """Raises KilnError until the new secrets are wherever the team takes its own from."""
    rotators = _rotators(run, rotating)
    stored = [subject for subject, rotator in rotators.items() if subject in rotator.stored]
    vaulted = run.cluster.settings["cluster_secrets"]
    if not stored or run.check_mode:
        if stored and vaulted:
            run.notes.append("A first run would stop until its new secrets are in cluster_secrets.")
        return rotating
    # What no node has yet needs no pass, but the nodes to come must not get the old one.
    unborn = sorted(SshRotator.stored - set(stored)) if "all" in run.cluster.settings[_VARIABLE] else []
    section = {key: value for subject in stored for key, value in rotators[subject].mint().items()}
    renewal = _unused(run, [*stored, *unborn]) or Renewal.mint([*stored, *unborn], section)
    run.known_secrets = run.secrets.with_renewals([renewal])
    run.state.write(SECRETS, run.secrets.dumps())
    if vaulted and not Secrets.parse(vaulted, "cluster_secrets").renewal(renewal.id):
        raise KilnError(
            "cluster_secrets: lacks the new secrets, so no node has been touched. Replace it with what this prints, "
            f"for everyone, and run rotate again. It works before the rotation and after:\n  {vault_command(run)}"
        )
    if not vaulted:
        run.notes.append(f"Every other copy of {run.state.path / SECRETS} is out of date now; replace it.")
    run.remember(facts={RENEWAL: renewal.id})
    for subject in unborn:
        run.put_in_force(subject, renewal.id)
    return replace(rotating, id=renewal.id)


def _unused(run: Run, subjects: Sequence[Subject]) -> Renewal | None:
    """The one that an earlier run stored, and then stopped."""
    for renewal in run.secrets.renewals[-1:]:
        is_fresh = renewal.id != run.record.facts.get(RENEWAL) and datetime.now(UTC) - renewal.made < _UNUSED_FOR
        if is_fresh and renewal.subjects == tuple(subjects):
            return renewal
    return None
