"""The report, in Markdown. It quotes no variable, seed or configuration: only versions, changes, errors and logs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from textwrap import indent

from ...module_utils.errors import KilnError
from ..inventory.specs import Inventory
from ..model.run import Run
from ..output import table
from ..state.folder import StateFolder
from .failure import Failure, shortened
from .findings import Findings
from .masking import MASK
from .versions import cluster_versions, controller_versions

Section = tuple[str, str]  # A heading and its text.


def render(inventory: Inventory | None, run: Run | None, errors: Sequence[str], mask: Callable[[str], str]) -> str:
    """There is no run if the inventory is invalid, and no inventory if it could not be read at all."""
    sections = [
        ("Versions", table(list(_versions(run).items()))),
        *(_last_failure(StateFolder(inventory.cluster.state_dir)) if inventory else ()),
        ("Errors while making this report", "\n".join(errors)),
        *(_cluster(run) if run else ()),
    ]
    now = datetime.now(UTC).isoformat(timespec="seconds")
    parts = [f"# Kiln report\n\nWritten {now}. Secrets, and text that looks like one, read `{MASK}`."]
    parts += [f"## {heading}\n\n{indent(shortened(mask(text)), '    ')}" for heading, text in sections if text.strip()]
    return "\n\n".join(parts) + "\n"


def _versions(run: Run | None) -> dict[str, str]:
    versions = controller_versions()
    if run:
        for name, hypervisor in run.inventory.hypervisors.items():
            software = run.surveys[name].software if name in run.surveys else "no answer"
            versions[f"Hypervisor {name} ({hypervisor.kind})"] = software
        versions |= {f"Node {name}": system for name, system in run.part(Findings).systems.items()}
        versions |= {"Distribution": run.cluster.distribution, **cluster_versions(run)}
    return versions


def _last_failure(state: StateFolder) -> Iterator[Section]:
    heading = "The last failed run"
    try:
        failure = Failure.read(state)
    except (KilnError, OSError) as error:
        yield heading, str(error)
        return
    if failure is None:
        yield heading, "None is recorded."
        return
    versions = "".join(f"\n{name}: {version}" for name, version in failure.versions.items())
    yield heading, f"{failure.operation}, at {failure.time}, in the task '{failure.task}'{versions}\n\n{failure.error}"
    yield "Its plan", failure.plan or "It had planned no change."


def _cluster(run: Run) -> Iterator[Section]:
    findings = run.part(Findings)
    if run.known_secrets is None:
        yield "The cluster now", f"There are no secrets in {run.state.path}, so no node was asked."
        return
    yield "The cluster now", str(findings.status or "")
    yield "The plan now", "\n".join(f"{m.name}: {change}" for m in run.machines.values() for change in m.changes)
    for name, machine in run.machines.items():
        if machine.error:
            yield f"The console of {name}: {machine.error}", machine.console or "(nothing)"
        yield f"The log of {name}", findings.logs.get(name, "")
    yield "Nodes whose logs are left out", findings.left_out and f"{findings.left_out}; choose them with --limit"
