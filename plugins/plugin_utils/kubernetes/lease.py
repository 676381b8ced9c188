"""The Lease that keeps two changing runs off one cluster, wherever they are run from."""

from __future__ import annotations

from datetime import UTC, datetime, timedelta
from http import HTTPStatus

from ..model.claim import DURATION, Taken
from ..nodes.waiting import NotYet, wait_for
from .api import Api, Json

_NAME = "kiln"
_LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"
_PATH = f"{_LEASES}/{_NAME}"


class Lease:
    def __init__(self, api: Api, holder: str, dead: str | None = None) -> None:
        self._api = api
        self._holder = holder
        self._dead = dead  # A holder whose run the user knows to have ended.

    def take(self, *, from_anyone: bool = False) -> None:
        """Take or renew it."""
        wait_for("the cluster's Lease", lambda: self._try_to_take(from_anyone), timeout=30)

    def release(self) -> None:
        current = self._api.find(_PATH)
        if current and current["spec"].get("holderIdentity") == self._holder:
            self._api.request_unless(HTTPStatus.NOT_FOUND, "DELETE", _PATH)

    def _try_to_take(self, from_anyone: bool) -> None:
        now = datetime.now(UTC)
        spec = {
            "holderIdentity": self._holder,
            "leaseDurationSeconds": int(DURATION.total_seconds()),
            "renewTime": now.strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
        }
        current = self._api.find(_PATH)
        if current and not from_anyone:
            self._refuse_if_held(current["spec"], now)
        method, path, lease = ("PUT", _PATH, current) if current else ("POST", _LEASES, {"metadata": {"name": _NAME}})
        if self._api.request_unless(HTTPStatus.CONFLICT, method, path, {**lease, "spec": spec}) is None:
            raise NotYet("someone else is changing it")

    def _refuse_if_held(self, spec: Json, now: datetime) -> None:
        if spec.get("holderIdentity") in (None, "", self._holder, self._dead) or "renewTime" not in spec:
            return
        ends = datetime.fromisoformat(spec["renewTime"]) + timedelta(seconds=spec.get("leaseDurationSeconds", 0))
        if ends > now:
            raise Taken(spec["holderIdentity"], "its Lease", ends)
