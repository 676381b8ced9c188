"""Objects of any kind: where the API keeps them, and server-side apply."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from urllib.parse import quote, urlencode

from ...module_utils.errors import KilnError
from ..nodes.waiting import NotYet
from .api import Api, Json, Refused, Unavailable

_APPLY = {"Content-Type": "application/apply-patch+yaml"}
_BUILT_IN_GROUP = re.compile(
    r"\w*|(admissionregistration|apiextensions|apiregistration|certificates|coordination|discovery|networking|node"
    r"|resource|scheduling|storage|flowcontrol\.apiserver|rbac\.authorization)\.k8s\.io"
)


class UnknownKind(NotYet):
    """The cluster does not serve it, or not yet."""


@dataclass(frozen=True)
class Ref:
    """An object is the same in every version of its API."""

    group: str
    kind: str
    namespace: str  # Empty for `default`, and for a kind that has none.
    name: str
    version: str = field(compare=False)

    @classmethod
    def of(cls, body: Json, namespace: str = "") -> Ref:
        group, _, version = body["apiVersion"].rpartition("/")
        metadata = body["metadata"]
        return cls(group, body["kind"], str(metadata.get("namespace") or namespace), metadata["name"], version)

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}".lstrip("/")

    @property
    def is_built_in(self) -> bool:
        return bool(_BUILT_IN_GROUP.fullmatch(self.group))

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


class Objects:
    def __init__(self, api: Api) -> None:
        self.api = api
        self._resources: dict[tuple[str, str], Json] = {}

    def resource(self, ref: Ref) -> Json:
        """Its kind's entry in the API's discovery."""
        if (ref.api_version, ref.kind) not in self._resources:
            self._learn(ref.api_version, self.api.find(_root(ref.api_version)) or {})
        if (ref.api_version, ref.kind) not in self._resources:
            raise UnknownKind(f"the cluster has no kind {ref.kind} in {ref.api_version}")
        return self._resources[ref.api_version, ref.kind]

    def served(self) -> list[str]:
        """Every API version, and every kind below its version."""
        versions = ["v1", *(v["groupVersion"] for group in self.api.get("/apis")["groups"] for v in group["versions"])]
        for version in versions:
            with suppress(KilnError):  # An aggregated API is down with its pods.
                self._learn(version, self.api.request("GET", _root(version), patience=0))
        return [*versions, *map("/".join, self._resources)]

    def find(self, ref: Ref) -> Json | None:
        try:
            return self.api.find(self._path(ref))
        except UnknownKind:
            return None

    def apply(self, ref: Ref, body: Json, manager: str, *, dry_run: bool = False) -> Json:
        """Tried once, since a webhook that does not answer looks like a server that does not."""
        query = {"fieldManager": manager, "force": "true", "fieldValidation": "Strict"}
        path = f"{self._path(ref)}?{urlencode(query | ({'dryRun': 'All'} if dry_run else {}))}"
        try:
            return self.api.request("PATCH", path, body, headers=_APPLY, patience=0)
        except Unavailable as error:
            # The server takes a field that does not fit the schema for a fault of its own.
            if mistake := re.search(r"(?s)failed to create typed patch object \(.*?\): (.*?)(; \S+: |$)", str(error)):
                raise Refused(HTTPStatus.BAD_REQUEST, mistake[1]) from None
            raise

    def let_go(self, ref: Ref, manager: str) -> None:
        """Take away the fields that only `manager` has set, unless the object cannot do without them."""
        if self.find(ref):
            try:
                self.apply(ref, {"apiVersion": ref.api_version, "kind": ref.kind}, manager)
            except Refused as refusal:
                if refusal.status != HTTPStatus.UNPROCESSABLE_ENTITY:
                    raise

    def delete(self, ref: Ref) -> None:
        with suppress(UnknownKind):
            self.api.request_unless(HTTPStatus.NOT_FOUND, "DELETE", f"{self._path(ref)}?propagationPolicy=Background")

    def _learn(self, version: str, listing: Json) -> None:
        whole = (resource for resource in listing.get("resources") or () if "/" not in resource["name"])
        self._resources |= {(version, resource["kind"]): resource for resource in whole}

    def _path(self, ref: Ref) -> str:
        resource = self.resource(ref)
        scope = f"/namespaces/{quote(ref.namespace or 'default', safe='')}" if resource["namespaced"] else ""
        return f"{_root(ref.api_version)}{scope}/{resource['name']}/{quote(ref.name, safe='')}"


def _root(api_version: str) -> str:
    return f"/{'apis' if '/' in api_version else 'api'}/{quote(api_version)}"
