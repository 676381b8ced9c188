"""What keeps other runs off the cluster: the Lease for as long as an API server answers, and the run's claim."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import dataclass

from ...module_utils.errors import KilnError
from ..kubernetes.api import Api
from ..kubernetes.credentials import Credentials
from ..kubernetes.lease import Lease
from ..model.claim import TAKE_OVER, Taken
from ..model.run import Run
from ..planning.planner import inspect_machines
from .claims import claim, excludes_others, holder_of, renew_claim, withdraw
from .steps import early_steps

_RENEW_EVERY = 60
_LOCK = threading.RLock()  # A renewal must not bring back a Lease that was just given up.


@dataclass
class Hold:
    client: tuple[Credentials, int] | None = None  # While it is held: a way to the API that asks no node for keys.
    tried_at: float = 0
    tried_with: object = None  # The servers as they were then.
    inherits: bool = False  # The cluster came from a snapshot, with the Lease of whoever took that.
    ended: bool = False


def hold(run: Run, api: Api) -> None:
    """Before a change, through an API that is ready."""
    _take_lease(run, api)
    claim(run)


def hold_if_possible(run: Run) -> None:
    """Raises only if someone else has it. Without an API server, the run may be what brings one back."""
    renew_claim(run)
    held = run.part(Hold)
    servers = [(server.name, server.address, server.reached) for server in run.control_plane if server.running]
    if held.ended or not (excludes_others(run) and run.record.founded and servers):
        return
    is_as_before = held.client or (held.tried_with == servers and not held.inherits)
    if is_as_before and time.time() - held.tried_at < _RENEW_EVERY:
        return
    _if_ready(run, lambda api: _take_lease(run, api))
    held.tried_at, held.tried_with = time.time(), servers


def refuse_if_held(run: Run) -> None:
    """For `destroy`, which must work whatever state the cluster and the inventory are in."""
    if not (run.may_change and run.known_secrets and run.record.founded):
        return
    looker = deepcopy(run)
    with suppress(KilnError):
        inspect_machines(looker)
    hold_if_possible(looker)
    give_up_lease(looker)


def let_go(run: Run) -> None:
    give_up_lease(run)
    withdraw(run)


def give_up_lease(run: Run, *, for_good: bool = False) -> None:
    """`for_good` is before the API goes down, which would keep the Lease for whoever starts it again."""
    with _LOCK:
        if run.part(Hold).client:
            _if_ready(run, lambda api: _lease(run, api).release())
        run.keep(Hold(inherits=run.part(Hold).inherits, ended=for_good))


@contextmanager
def renewing(load: Callable[[], Run]) -> Iterator[None]:
    """Throughout a long task. The next task notices what was lost."""

    def renew() -> None:
        while not done.wait(_RENEW_EVERY):
            with _LOCK, suppress(KilnError):
                if (run := load()).part(Hold).client:
                    hold_if_possible(run)
                else:
                    renew_claim(run)

    done = threading.Event()
    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield
    finally:
        done.set()
        renewer.join()


def _take_lease(run: Run, api: Api) -> None:
    with _LOCK:
        _lease(run, api).take(from_anyone=run.part(Hold).inherits)
        run.keep(Hold((api.credentials, api.port), time.time()))


def _if_ready(run: Run, work: Callable[[Api], None]) -> None:
    try:
        client = run.part(Hold).client
        with Api(run, *client) if client else early_steps(run).connect() as api:
            if api.health()[0]:
                work(api)
    except Taken:
        raise
    except KilnError:
        return


def _lease(run: Run, api: Api) -> Lease:
    return Lease(api, holder_of(run), run.cluster.settings[TAKE_OVER])
