"""The Lease that keeps two rolling operations off one cluster, wherever they are run from."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from http import HTTPStatus

from ...module_utils.errors import KilnError
from ..nodes.waiting import NotYet, wait_for
from .api import Api, Json

_NAME = "kiln"
_LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"
_PATH = f"{_LEASES}/{_NAME}"
# Nothing renews it while a hypervisor restarts or rebuilds a VM, so it must outlast that.
_DURATION = timedelta(minutes=15)
_RENEW_EVERY = 60


class Lease:
    def __init__(self, api: Api, holder: str) -> None:
        self._api = api
        self._holder = holder

    def take(self) -> None:
        """Take or renew it, or raise KilnError if someone else holds it."""
        wait_for("the cluster's Lease", self._try_to_take, timeout=30)

    def release(self) -> None:
        current = self._api.find(_PATH)
        if current and current["spec"].get("holderIdentity") == self._holder:
            self._api.request_unless(HTTPStatus.NOT_FOUND, "DELETE", _PATH)

    @contextmanager
    def kept(self) -> Iterator[None]:
        """Keeps it renewed. It is given up if the block fails, and else stays for the operation's next task."""
        done = threading.Event()
        renewer = threading.Thread(target=self._renew_until, args=(done,), daemon=True)
        renewer.start()
        try:
            try:
                yield
            finally:
                done.set()
                renewer.join()
        except KilnError:
            with suppress(KilnError):
                self.release()
            raise

    def _renew_until(self, done: threading.Event) -> None:
        while not done.wait(_RENEW_EVERY):
            # The API may be down on purpose, and the next task's `take` notices a lost lease.
            with suppress(KilnError):
                self.take()

    def _try_to_take(self) -> None:
        now = datetime.now(UTC)
        spec = {
            "holderIdentity": self._holder,
            "leaseDurationSeconds": int(_DURATION.total_seconds()),
            "renewTime": now.strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
        }
        current = self._api.find(_PATH)
        if current:
            self._refuse_if_held(current["spec"], now)
        method, path, lease = ("PUT", _PATH, current) if current else ("POST", _LEASES, {"metadata": {"name": _NAME}})
        if self._api.request_unless(HTTPStatus.CONFLICT, method, path, {**lease, "spec": spec}) is None:
            raise NotYet("someone else is changing it")

    def _refuse_if_held(self, spec: Json, now: datetime) -> None:
        if spec.get("holderIdentity") in (None, "", self._holder) or "renewTime" not in spec:
            return
        ends = datetime.fromisoformat(spec["renewTime"]) + timedelta(seconds=spec.get("leaseDurationSeconds", 0))
        if ends > now:
            raise KilnError(
                f"{spec['holderIdentity']} is rolling through this cluster, and holds its Lease until {ends:%H:%M} UTC;"
                f" wait, or if that run is dead: kubectl -n kube-system delete lease {_NAME}"
            )
