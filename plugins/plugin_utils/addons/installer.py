"""Brings the cluster's manifests and charts to what the inventory wants, or says what that would take."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from http import HTTPStatus

from ...module_utils.changes import Change, creation, deletion
from ...module_utils.errors import KilnError
from ...module_utils.serialise import merge
from ..inventory.addon_variables import objects_in
from ..inventory.specs import Document
from ..kubernetes.api import Api, Json, Refused, Unavailable
from ..kubernetes.objects import Objects, Ref, UnknownKind
from ..model.run import Run
from ..output import say
from .differences import compare
from .helm import Helm, HelmError, Session
from .ledger import Entry
from .readiness import on_host_network, to_await
from .releases import LABELS
from .standing import Standing, State
from .waits import Waits
from .wanted import DEFINITION, Addon, Chart, Manifest


class Installer:
    """The ledger is written before and after each change, so that the next run finishes one that was cut off."""

    def __init__(self, run: Run, api: Api, claim: Callable[[], None], mask: Callable[[str], str]) -> None:
        """`mask` takes the secrets out of what Helm and the API say."""
        self._run, self._api, self._mask = run, api, mask
        self._objects = Objects(api)
        self.standing = Standing(run, api, claim)
        self.ledger = self.standing.ledger
        self._timeout: int = run.cluster.settings["cluster_ready_timeout"]
        self.waits = Waits(self._objects, self.ledger, self._timeout)
        self._earlier: list[str] = []
        self.changes: dict[str, list[Change]] = defaultdict(list)

    def converge(self, addons: Sequence[Addon]) -> None:
        states = {addon.key: self.standing.state(addon) for addon in addons}
        if refusals := [why for addon in addons if (why := self._refusal(addon, states[addon.key]))]:
            raise KilnError("\n".join(refusals))
        present = [addon for addon in addons if not addon.absent]
        # Custom resources go before the operator that finalizes them, and that may be a chart.
        unwanted = [addon for addon in reversed(addons) if states[addon.key] is State.UNWANTED]
        for addon in sorted(unwanted, key=lambda addon: not self._has_custom_resources(addon)):
            with self._blaming(addon):
                self._remove(addon, present)
        for addon in present:
            with self._blaming(addon):
                if isinstance(addon, Manifest) and states[addon.key] is not State.HANDED_OVER:
                    self._apply(addon, is_current=states[addon.key] is State.CURRENT)
                elif isinstance(addon, Chart) and states[addon.key] in (State.NEW, State.CHANGED):
                    self._install(addon)
            self._earlier.append(addon.key)
        # Only now, since a pod may need what a later one brings: a network, a volume, a Secret.
        for addon in present if self._run.may_change else ():
            if (entry := self.standing.entry(addon)).is_starting:
                with self._blaming(addon):
                    self.waits.for_ready(addon.title, entry.runs if addon.wait else [])
                entry.is_starting = False
                self.ledger.save()

    def _refusal(self, addon: Addon, state: State) -> str:
        if not isinstance(addon, Chart):
            return ""
        home = self.standing.home(addon)
        reasons = {
            State.FOREIGN: f"{home} has a release of this name that Kiln did not make, and leaves alone; "
            "choose another name, remove the entry, or uninstall the release yourself",
            State.ELSEWHERE: f"it is installed in {home}, and Helm cannot move it; "
            f"set namespace: {home}, or remove it first with state: absent",
        }
        return f"{addon.variable}: {addon.name}: {reasons[state]}" if state in reasons else ""

    def _has_custom_resources(self, addon: Addon) -> bool:
        return any(not ref.is_built_in for ref in self.standing.entry(addon).made)

    @contextmanager
    def _blaming(self, addon: Addon) -> Iterator[None]:
        try:
            yield
        except HelmError as error:
            events = f"\n{self.waits.events([addon.namespace])}" if self.standing.entry(addon).namespace else ""
            raise KilnError(f"{addon.variable}: {addon.name}: {self._mask(str(error))}{events}") from None
        except KilnError as error:
            raise KilnError(f"{addon.variable}: {addon.name}: {error}") from None

    def _begin(self, addon: Addon) -> Entry:
        say(f"  {addon.title}")
        entry = self.ledger.entries.setdefault(addon.key, Entry())
        entry.namespace, entry.digest = addon.namespace, ""
        return entry

    def _end(self, addon: Addon, objects: Mapping[Ref, Json]) -> None:
        entry = self.ledger.entries[addon.key]
        entry.runs, entry.on_host_network = to_await(objects), on_host_network(objects)
        entry.is_starting = bool(entry.runs)
        self.waits.for_definitions(objects)
        entry.digest = self.standing.digest(addon)
        self.ledger.save()

    def _apply(self, manifest: Manifest, *, is_current: bool) -> None:
        wanted: dict[Ref, Json] = merge(manifest.own_namespace(), manifest.objects)
        found = {ref: self._objects.find(ref) for ref in wanted}
        changes = [change for ref, body in wanted.items() for change in self._compare(manifest, ref, body, found[ref])]
        self.changes[manifest.title] += changes
        if not self._run.may_change or (is_current and not changes):
            return
        entry = self._begin(manifest)
        entry.objects = list(dict.fromkeys([*entry.objects, *manifest.objects]))
        entry.made = list(dict.fromkeys([*entry.made, *(ref for ref in manifest.objects if found[ref] is None)]))
        self.ledger.save()
        self.waits.for_webhooks(self._earlier, wanted, manifest.manager)
        for ref, body in sorted(wanted.items(), key=lambda each: each[0].kind not in ("Namespace", DEFINITION)):
            self._put(manifest, ref, body)
        self._end(manifest, wanted)

    def _compare(self, addon: Addon, ref: Ref, body: Json, found: Json | None) -> list[Change]:
        """By the server's own dry run, which fills in the defaults and finds the mistakes."""
        try:
            return compare(ref, found, self._objects.apply(ref, body, addon.manager, dry_run=True))
        except (UnknownKind, Unavailable, Refused) as error:
            if self._may_pass(addon, ref, error):
                return [Change(str(ref), "unknown", "as in the inventory") if found else creation(str(ref))]
            raise KilnError(f"{ref}: {self._mask(str(error))}") from None

    def _may_pass(self, addon: Addon, ref: Ref, error: KilnError) -> bool:
        """Whether something that is on its way may cure it: a CRD, a namespace, a webhook's pod."""
        defines = isinstance(addon, Manifest) and any(other.kind == DEFINITION for other in addon.objects)
        may_be_defined = defines or any(self.changes.values())
        if isinstance(error, Refused):
            # A pod is forbidden until its ServiceAccount is there.
            lacks_another = error.status in (HTTPStatus.NOT_FOUND, HTTPStatus.FORBIDDEN)
            return lacks_another or (may_be_defined and not ref.is_built_in)
        is_starting = any(entry.is_starting for entry in self.ledger.entries.values())
        return isinstance(error, Unavailable) or may_be_defined or is_starting

    def _put(self, addon: Addon, ref: Ref, body: Json) -> None:
        try:
            self.waits.until(str(ref), partial(self._objects.apply, ref, body, addon.manager), [ref.namespace])
        except Refused as refusal:
            raise KilnError(f"{ref}: {self._mask(str(refusal))}") from None

    def _install(self, chart: Chart) -> None:
        entry, release, session = self.standing.entry(chart), self.standing.release(chart), self._session(chart)
        source = "" if chart.is_local else f"{chart.repo} {chart.chart}"
        # New values are no reason for a new version.
        version = session.fetch(chart.version or (entry.version if entry.source == source else ""))
        before = _objects(chart, session.installed()) if release else {}
        after = self._render(chart, session, upgrade=release is not None)
        changes = [creation("release", version)]
        if release:
            changes = [Change("release", f"{entry.version or release.status}, revision {release.revision}", version)]
        for ref, body in chart.own_namespace().items():
            changes += self._compare(chart, ref, body, self._objects.find(ref))
        if after is not None:
            details = [each for ref in before | after for each in compare(ref, before.get(ref), after.get(ref))]
            changes[0] = replace(changes[0], details=tuple(f"{c.field}: {c.before} -> {c.after}" for c in details))
        self.changes[chart.title] += changes
        if not self._run.may_change:
            return
        entry = self._begin(chart)
        self.ledger.save()
        for ref, body in chart.own_namespace().items():
            self._put(chart, ref, body)
        self.waits.for_webhooks(self._earlier, after or {}, chart.manager)
        if release and release.was_cut_off:
            # Helm takes it for a lock. The next revision takes over the objects, which bear the release's name.
            self._api.request_unless(HTTPStatus.NOT_FOUND, "DELETE", release.path)
        elif release and release.status == "uninstalling":
            session.uninstall()
        entry.revision, entry.source, entry.version = session.install(LABELS), source, version
        self._end(chart, (after or {}) | _objects(chart, session.installed()))

    def _render(self, chart: Chart, session: Session, *, upgrade: bool) -> dict[Ref, Json] | None:
        """None if it fails where that proves nothing: the real install will tell, or an earlier one may cure it."""
        try:
            return _objects(chart, session.render(self._objects.served(), upgrade=upgrade))
        except HelmError as error:
            if self._run.may_change:
                return None
            if not any(self.changes.values()):
                raise
            self._run.notes.append(f"{chart.title} cannot be previewed before the others: {self._mask(str(error))}")
            return None

    def _remove(self, addon: Addon, present: Sequence[Addon]) -> None:
        entry = self.standing.entry(addon)
        heirs = {ref: other for other in present if isinstance(other, Manifest) for ref in other.objects}
        doomed = [ref for ref in reversed(entry.made) if ref not in heirs]
        borrowed = [ref for ref in entry.objects if ref not in entry.made]
        changes = [*(deletion(str(ref)) for ref in doomed), *(deletion(f"its fields in {ref}") for ref in borrowed)]
        self.changes[addon.title] += changes or [deletion("release" if isinstance(addon, Chart) else "entry")]
        if not self._run.may_change:
            return
        entry.digest, entry.is_starting = "", False
        for ref in heirs.keys() & entry.made:
            self.ledger.entries.setdefault(heirs[ref].key, Entry()).made.append(ref)
        self.ledger.save()
        if isinstance(addon, Chart) and self.standing.release(addon):
            self._session(replace(addon, namespace=self.standing.home(addon))).uninstall()
        for ref in borrowed:
            self._objects.let_go(ref, addon.manager)
        for ref in doomed:
            self._objects.delete(ref)
            self.waits.for_gone([ref])
        self.ledger.entries.pop(addon.key, None)
        self.ledger.save()

    def _session(self, chart: Chart) -> Session:
        return Session(self._helm, chart, self._api, self._run.scratch_dir, self._timeout)

    @cached_property
    def _helm(self) -> Helm:
        return Helm.find(self._run.cluster.settings)


def _objects(chart: Chart, rendered: str) -> dict[Ref, Json]:
    """It is for Helm to object to the rest."""
    bodies = objects_in(Document("its templates", rendered), strict=False)
    return {Ref.of(body, chart.namespace): body for body in bodies}
