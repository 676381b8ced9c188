"""Helm's releases, by the labels of the Secrets in which it keeps them. Reading those needs no Helm."""

from __future__ import annotations

from dataclasses import dataclass

from ..kubernetes.api import Api

_MARK = "kiln.cluster/made"
LABELS = f"{_MARK}=true"
_ONLY_METADATA = {"Accept": "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"}


@dataclass(frozen=True)
class Release:
    """Its newest revision."""

    revision: int
    status: str
    is_kilns: bool
    path: str  # Of the revision's Secret.

    @property
    def was_cut_off(self) -> bool:
        return self.status.startswith("pending-")


def list_releases(api: Api) -> dict[tuple[str, str], Release]:
    """By namespace and name."""
    secrets = api.request("GET", "/api/v1/secrets?labelSelector=owner=helm", headers=_ONLY_METADATA)["items"] or ()
    releases: dict[tuple[str, str], Release] = {}
    for metadata in sorted((each["metadata"] for each in secrets), key=lambda each: int(each["labels"]["version"])):
        labels, namespace = metadata["labels"], metadata["namespace"]
        earlier = releases.get((namespace, labels["name"]))
        is_kilns = _MARK in labels or bool(earlier and earlier.is_kilns)
        path = f"/api/v1/namespaces/{namespace}/secrets/{metadata['name']}"
        releases[namespace, labels["name"]] = Release(int(labels["version"]), labels["status"], is_kilns, path)
    return releases
