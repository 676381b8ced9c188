"""Before its first change, a run claims the cluster on all that it stands on, which needs no API server.

It puts its claim down and then reads all of them, so of two runs at least one sees the other.
"""

from __future__ import annotations

import random
import re
import socket
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial

from ..inventory.problems import Problems
from ..model.claim import DURATION, TAKE_OVER, Claim, Taken
from ..model.run import Run
from ..nodes.waiting import for_each
from ..output import warn
from ..planning.bare import claim_keepers
from ..planning.identity import owner_of
from ..providers.registry import backends

Claims = Mapping[str, Sequence[Claim]]  # By the place that keeps them.

_REQUIRE = "cluster_require_claim"
_RENEW_AFTER = 180  # On Proxmox, each renewal is two lines of the task log.
_ATTEMPTS = 4
_LOCK = threading.RLock()  # Nodes are changed in threads, and a renewal must not bring back what was just withdrawn.


@dataclass
class Claimed:
    own: Claim | None = None
    held: set[str] = field(default_factory=set)  # The places that keep it,
    unable: set[str] = field(default_factory=set)  # and those that could not.
    seen: dict[str, Sequence[Claim]] = field(default_factory=dict)  # What each place kept at the last look.
    beaten_by: tuple[str, Claim] | None = None


@dataclass(frozen=True)
class _Place:
    name: str
    exchange: Callable[[Sequence[str], Sequence[str]], Sequence[str]]  # Adds and removes names, and gives all.
    surveyed: Sequence[str]


def holder_of(run: Run) -> str:
    """Runs from one state folder are one holder: its lock shows that any earlier one is dead."""
    host = re.sub(r"[^A-Za-z0-9_.-]", "-", socket.gethostname())
    return f"{host}/{run.state.instance}"


def excludes_others(run: Run) -> bool:
    return run.may_change and run.operation != "backup"


def refuse_if_claimed(run: Run) -> None:
    """After a survey, which would show another run's work half done."""
    if excludes_others(run):
        with _LOCK:
            run.part(Claimed).seen |= (seen := {place.name: _parse(run, place.surveyed) for place in _places(run)})
            _give_way(run, _rival(run, seen))


def claim(run: Run) -> None:
    """Before a change. It costs nothing while the claim is fresh, and raises Taken if another run came first."""
    if not excludes_others(run):
        return
    with _LOCK:
        state = run.part(Claimed)
        _give_way(run, state.beaten_by)
        until = datetime.now(UTC).replace(microsecond=0) + DURATION
        own, places = state.own, _places(run)
        if own and (until - own.until).total_seconds() < _RENEW_AFTER:
            places = [place for place in places if place.name not in state.held | state.unable]
        else:
            own, state.held = Claim(run.cluster.name, owner_of(run) or "none", until, holder_of(run)), set()
        if places:
            _contend(run, own, places)


def renew_claim(run: Run) -> None:
    with _LOCK:
        if run.part(Claimed).own or run.part(Claimed).beaten_by:
            claim(run)


def withdraw(run: Run) -> None:
    """Also takes away what a killed run left."""
    if not excludes_others(run):
        return
    with _LOCK:
        state = run.part(Claimed)
        for name, why in _remove(run, lambda each: each.holder == holder_of(run) or _is_dead(run, each)).items():
            warn(f"{name}: this run's claim stays there until it expires: {why}")
        run.keep(replace(Claimed(), unable=state.unable))


def _contend(run: Run, own: Claim, places: Sequence[_Place]) -> None:
    state = run.part(Claimed)
    for attempt in range(1, _ATTEMPTS + 1):
        seen, errors = _exchange(run, places, [own], lambda _: False)
        if not (rival := _rival(run, seen, besides=own)):
            break
        # Both may have come at once. Whoever is the last to step back finds the other gone, and tries again.
        _remove(run, lambda each: each.holder == own.holder)
        time.sleep(random.uniform(0, attempt / 2))
        staying = _rival(run, _exchange(run, places, [], lambda _: False)[0])
        _give_way(run, staying or (rival if attempt == _ATTEMPTS or state.own else None))
    # Only at the start: later, a place may be silent because this run restarts it.
    if not state.own and run.cluster.settings[_REQUIRE]:
        problems = Problems()
        advice = f"mend that, or if no other run can be at work, add -e {_REQUIRE}=false"
        for name, why in errors.items():
            problems.add(name, _REQUIRE, f"it cannot keep this run's claim: {why}; {advice}")
        problems.raise_any()
    for name in errors.keys() - state.unable:
        warn(f"{name}: cannot keep this run's claim, so other runs may not see it: {errors[name]}")
    state.own, state.unable = own, state.unable | errors.keys()
    state.held |= {name for name, claims in seen.items() if own in claims}
    # Hypervisors' tasks renew at once, so each leaves a later claim alone.
    _remove(run, lambda each: each.until < own.until if each.holder == own.holder else _is_dead(run, each), seen)


def _give_way(run: Run, rival: tuple[str, Claim] | None) -> None:
    if rival:
        place, theirs = run.part(Claimed).beaten_by = rival
        raise Taken(theirs.holder, f"a claim on {place}", theirs.until)


def _rival(run: Run, seen: Claims, besides: Claim | None = None) -> tuple[str, Claim] | None:
    """While an earlier claim of this run stands, any other is a latecomer's, who will step back."""
    live = [(place, each) for place, claims in seen.items() for each in claims if not each.has_expired]
    own = run.part(Claimed).own
    if own and any(each.holder == own.holder and each != besides for _, each in live):
        return None
    # A run that has no VM yet may be one of two first runs, each with an id of its own.
    owner = owner_of(run)
    is_new = not any(vm.owner == owner for survey in run.surveys.values() for vm in survey.vms)
    others = (pair for pair in live if pair[1].holder not in (holder_of(run), run.cluster.settings[TAKE_OVER]))
    return next((pair for pair in others if is_new or pair[1].owner == owner), None)


def _is_dead(run: Run, other: Claim) -> bool:
    return other.holder == run.cluster.settings[TAKE_OVER] or (other.has_expired and other.owner == owner_of(run))


def _remove(run: Run, goes: Callable[[Claim], bool], among: Iterable[str] | None = None) -> dict[str, str]:
    """Twice over, since the first look may show a renewal that another task made. Gives the errors."""
    seen, errors = run.part(Claimed).seen, dict[str, str]()
    for _ in range(2):
        names = {name for name in (seen if among is None else among) if any(map(goes, seen[name]))} - errors.keys()
        errors |= _exchange(run, [place for place in _places(run) if place.name in names], [], goes)[1]
    return errors


def _exchange(
    run: Run, places: Sequence[_Place], add: Sequence[Claim], goes: Callable[[Claim], bool]
) -> tuple[Claims, dict[str, str]]:
    seen = run.part(Claimed).seen

    def exchange(place: _Place) -> list[Claim]:
        known = seen[place.name] = [*seen.get(place.name, ()), *add]  # Its reply may be lost.
        return _parse(run, place.exchange([each.name for each in add], [each.name for each in known if goes(each)]))

    found, errors = for_each("the claim on the cluster", places, exchange)
    seen |= found
    return found, errors


def _parse(run: Run, names: Iterable[str]) -> list[Claim]:
    return [each for each in map(Claim.parse, names) if each and each.cluster == run.cluster.name]


def _places(run: Run) -> list[_Place]:
    """The hypervisors that answer. A cluster that has none stands on its servers."""
    stores: dict[str, _Place] = {}
    for name, hypervisor in run.inventory.hypervisors.items():
        if survey := run.surveys.get(name):
            exchange = partial(backends()[hypervisor.kind].exchange_claims, hypervisor)
            stores.setdefault(survey.claims_store or name, _Place(name, exchange, survey.claims))
    servers = (_Place(bare.machine.name, bare.exchange_claims, claims) for bare, claims in claim_keepers(run))
    return [*stores.values(), *servers]
