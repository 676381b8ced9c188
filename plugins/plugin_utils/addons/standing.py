"""How each manifest and chart stands, which decides what a run does with it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

from ...module_utils.errors import KilnError
from ..kubernetes.api import Api
from ..kubernetes.objects import Objects, Ref
from ..model.run import Run
from .ledger import Entry, Ledger
from .readiness import lack
from .releases import Release, list_releases
from .wanted import Addon, Chart


class State(StrEnum):
    CURRENT = "current"
    NEW = "to install"
    CHANGED = "to change"
    UNWANTED = "to remove"
    GONE = "absent"
    HANDED_OVER = "left to others"
    FOREIGN = "not Kiln's"
    ELSEWHERE = "in another namespace"
    UNLISTED = "not in the inventory"


@dataclass(frozen=True)
class Row:
    name: str
    type: str
    namespace: str | None
    version: str | None
    state: str
    ready: bool | None


class Standing:
    def __init__(self, run: Run, api: Api, claim: Callable[[], None] = lambda: None) -> None:
        self._run, self._api, self._objects = run, api, Objects(api)
        self.ledger = Ledger(api, claim)

    def entry(self, addon: Addon) -> Entry:
        return self.ledger.entries.get(addon.key, Entry())

    def digest(self, addon: Addon) -> str:
        return self._run.secrets.digest(addon.inputs())

    def home(self, chart: Chart) -> str:
        """The namespace that it is in, if that is not where the inventory has it."""
        recorded = self.entry(chart).namespace
        return recorded if (recorded, chart.name) in self._releases else chart.namespace

    def release(self, chart: Chart) -> Release | None:
        return self._releases.get((self.home(chart), chart.name))

    def state(self, addon: Addon) -> State:
        """Whether someone has edited a manifest's objects shows only when they are compared."""
        entry = self.entry(addon)
        release = self.release(addon) if isinstance(addon, Chart) else None
        is_foreign = release is not None and not release.is_kilns
        if addon.once and not addon.absent and (entry.digest or is_foreign):
            return State.HANDED_OVER
        if is_foreign:
            return State.FOREIGN
        if addon.absent:
            return State.UNWANTED if release or addon.key in self.ledger.entries else State.GONE
        if not (release if isinstance(addon, Chart) else entry.objects):
            return State.NEW
        if isinstance(addon, Chart) and self.home(addon) != addon.namespace:
            return State.ELSEWHERE
        is_untouched = not release or (release.revision, release.status) == (entry.revision, "deployed")
        return State.CURRENT if is_untouched and entry.digest == self.digest(addon) else State.CHANGED

    def rows(self, addons: Sequence[Addon], edited: Collection[str] = ()) -> list[Row]:
        states = {addon.key: State.CHANGED if addon.key in edited else self.state(addon) for addon in addons}
        states |= {key: State.UNLISTED for key in self.ledger.entries if key not in states}
        namespaces = {addon.key: addon.namespace for addon in addons}
        rows = []
        for key, state in states.items():
            sort, _, name = key.partition(".")
            entry = self.ledger.entries.get(key, Entry())
            namespace = entry.namespace or namespaces.get(key)
            ready = not any(self._lacks(ref) for ref in entry.runs) if entry.digest else None
            rows.append(Row(name, sort, namespace or None, entry.version or None, str(state), ready))
        return rows

    def _lacks(self, ref: Ref) -> bool:
        try:
            return bool(lack(self._objects, ref))
        except KilnError:
            return True

    @cached_property
    def _releases(self) -> dict[tuple[str, str], Release]:
        return list_releases(self._api)
