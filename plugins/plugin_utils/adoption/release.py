"""What the nodes need before the marks come off."""

from __future__ import annotations

from ...module_utils.errors import KilnError
from ..inventory.problems import name_some
from ..kubernetes.api import describe_errors
from ..model.run import Run
from ..nodes.access import has_kilns_key, has_ssh
from ..nodes.waiting import for_each
from ..operations.claims import claim
from ..providers.adoption import adoption_for
from .guests import remove_key


def let_go(run: Run) -> None:
    if run.unobserved:
        raise KilnError(f"release needs an answer from all that may bear a mark: {describe_errors(run.unobserved)}")
    marked = [machine for machine in run.machines.values() if machine.found]
    if not marked:
        run.notes.append(f"No machine bears the mark of the cluster {run.cluster.name}.")
    if run.check_mode:
        return
    if marked:
        claim(run)
    answering = [m for m in marked if m.running and m.spec and (m.reached or not has_ssh(m))]
    if run.record.founded and (adoption := adoption_for(run)):
        adoption.release([machine for machine in answering if machine in run.members])
    # On a guest that Kiln built, its key may be the only way in.
    keyed = [machine for machine in marked if machine.built and machine.built.adopted and has_kilns_key(machine)]
    done, _ = for_each("removing Kiln's key", [m for m in keyed if m.reached], lambda m: remove_key(run, m))
    if left := [machine.name for machine in keyed if machine.name not in done]:
        run.notes.append(f"{name_some(left)}: Kiln could not log in, so ~/.ssh/authorized_keys may still have its key")
