"""The waits between and after manifests and charts. Each has a deadline, and ends in the pods' events."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import TypeVar

from ...module_utils.errors import KilnError
from ..kubernetes.api import Json, Refused
from ..kubernetes.objects import Objects, Ref, UnknownKind
from ..nodes.waiting import NotYet, wait_for
from .ledger import Ledger
from .readiness import WEBHOOKS, events, lack, watches
from .wanted import DEFINITION

T = TypeVar("T")

_INTERVAL = 0.5


class Stalled(KilnError):
    """It has the events already."""


class Waits:
    def __init__(self, objects: Objects, ledger: Ledger, timeout: int) -> None:
        self._objects, self._ledger, self._timeout = objects, ledger, timeout

    def until(self, stage: str, probe: Callable[[], T], namespaces: Iterable[str] = ()) -> T:
        try:
            return wait_for(stage, probe, timeout=self._timeout, interval=_INTERVAL)
        except Refused:
            raise
        except KilnError as error:
            raise Stalled(f"{error}\n{self.events(namespaces)}") from None

    def events(self, namespaces: Iterable[str]) -> str:
        """Of these namespaces, and wherever something else has not come up: that may be the cause."""
        awaited = (ref for entry in self._ledger.entries.values() if entry.is_starting for ref in entry.runs)
        try:
            return events(self._objects.api, {*namespaces, *(ref.namespace for ref in awaited)})
        except KilnError as error:
            return f"  The pods' events cannot be had: {error}"

    def for_ready(self, stage: str, refs: Sequence[Ref]) -> None:
        waiting = list(refs)

        def look() -> None:
            lacks = {ref: why for ref in waiting if (why := lack(self._objects, ref))}
            waiting[:] = lacks
            if lacks:
                raise NotYet("; ".join(f"{ref} {why}" for ref, why in lacks.items()))

        self.until(stage, look)

    def for_definitions(self, refs: Iterable[Ref]) -> None:
        self.for_ready("its CRDs", [ref for ref in refs if ref.kind == DEFINITION])

    def for_gone(self, refs: Sequence[Ref]) -> None:
        def look() -> None:
            if left := [str(ref) for ref in refs if self._objects.find(ref)]:
                raise NotYet(f"the finalizers of {', '.join(left)} have not finished")

        self.until("its removal", look, (ref.namespace for ref in refs))

    def for_webhooks(self, earlier: Iterable[str], wanted: dict[Ref, Json], manager: str) -> None:
        """Those of `earlier` entries that watch a `wanted` object. The API may silently pass over one that is down."""
        entries = (self._ledger.entries[key] for key in earlier if key in self._ledger.entries)
        for webhooks in (ref for entry in entries if entry.is_starting for ref in entry.runs if ref.kind in WEBHOOKS):
            configuration = self._objects.find(webhooks) or {}
            if watched := next((ref for ref in wanted if self._is_watched(configuration, ref)), None):
                self.for_ready(f"the webhooks of {webhooks.name}", [webhooks])
                self._for_answer(webhooks, watched, wanted[watched], manager)

    def _is_watched(self, configuration: Json, ref: Ref) -> bool:
        try:
            return watches(self._objects, configuration, ref)
        except UnknownKind:
            return False

    def _for_answer(self, webhooks: Ref, ref: Ref, body: Json, manager: str) -> None:
        """A pod is ready before the way to it is."""
        with suppress(Refused):
            self.until(
                f"the webhooks of {webhooks.name}", lambda: self._objects.apply(ref, body, manager, dry_run=True)
            )
