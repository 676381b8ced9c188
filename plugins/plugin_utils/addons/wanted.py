"""The manifests and charts that the inventory asks for, in the order in which they apply."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from ...module_utils.errors import KilnError
from ..inventory.addon_variables import CHARTS, FACT, MANIFESTS, OCI, objects_in
from ..inventory.specs import ClusterSpec, Document
from ..kubernetes.api import Json
from ..kubernetes.objects import Ref

DEFINITION = "CustomResourceDefinition"


@dataclass(frozen=True)
class Addon:
    sort: ClassVar[str]
    variable: ClassVar[str]

    name: str
    namespace: str = ""
    namespace_labels: Mapping[str, str] = field(default_factory=dict)
    state: str = "present"
    once: bool = False
    wait: bool = True

    @property
    def key(self) -> str:
        return f"{self.sort}.{self.name}"

    @property
    def title(self) -> str:
        return f"{self.sort} {self.name}"

    @property
    def manager(self) -> str:
        """Each has fields of its own, so that two can add to one object."""
        return f"kiln.{self.key}"

    @property
    def absent(self) -> bool:
        return self.state == "absent"

    def own_namespace(self) -> dict[Ref, Json]:
        metadata = {"name": self.namespace, "labels": dict(self.namespace_labels)}
        body = {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}
        return {Ref.of(body): body} if self.namespace else {}

    def inputs(self) -> list[object]:
        """All that decides what it puts into the cluster."""
        return [self.namespace, sorted(self.namespace_labels.items())]


@dataclass(frozen=True)
class Manifest(Addon):
    sort = "manifest"
    variable = MANIFESTS

    content: tuple[Document, ...] = ()

    @cached_property
    def objects(self) -> dict[Ref, Json]:
        bodies = (body for document in self.content for body in objects_in(document))
        return {Ref.of(body, "" if body["kind"] == "Namespace" else self.namespace): body for body in bodies}

    def inputs(self) -> list[object]:
        return [*super().inputs(), [document.text for document in self.content]]


@dataclass(frozen=True)
class Chart(Addon):
    sort = "chart"
    variable = CHARTS

    namespace: str = "default"
    chart: str = ""
    repo: str = ""
    version: str = ""
    values: tuple[Document, ...] = ()
    username: str = ""
    password: str = field(default="", repr=False)
    ca_file: Path | None = None
    plain_http: bool = False

    @property
    def is_local(self) -> bool:
        return self.chart.startswith("/")

    @property
    def reference(self) -> str:
        return f"{self.repo.rstrip('/')}/{self.chart}" if self.repo.startswith(OCI) else self.chart

    def inputs(self) -> list[object]:
        """A local chart is the same in every checkout."""
        source = list(_digests(Path(self.chart))) if self.is_local else [self.repo, self.chart, self.version]
        return [*super().inputs(), source, [document.text for document in self.values]]


def has_addons(cluster: ClusterSpec) -> bool:
    return cluster.distribution != "none" and bool(cluster.settings[MANIFESTS] or cluster.settings[CHARTS])


def titles(cluster: ClusterSpec) -> list[str]:
    """Of those that are wanted, for a cluster that has no facts yet."""
    return [
        kind(name).title
        for kind in (Manifest, Chart)
        for name, given in cluster.settings[kind.variable].items()
        if given.get("state") != "absent"
    ]


def in_order(cluster: ClusterSpec, facts: Callable[[], Mapping[str, str]]) -> list[Addon]:
    """Each variable keeps its order. The charts go before the first manifest that may need one of them."""

    def entries(variable: str, key: str) -> Iterator[dict[str, Any]]:
        for name, given in cluster.settings[variable].items():
            documents = () if given.get("state") == "absent" else given.get(key, ())
            yield {**given, "name": name, key: tuple(_with_facts(document, facts) for document in documents)}

    manifests = [Manifest(**entry) for entry in entries(MANIFESTS, "content")]
    charts = [Chart(**entry) for entry in entries(CHARTS, "values")]
    early = _count_independent(manifests, {chart.namespace for chart in charts} - {"default", "kube-system"})
    return [*manifests[:early], *charts, *manifests[early:]]


def _count_independent(manifests: list[Manifest], lacking_namespaces: set[str]) -> int:
    groups = set()
    for count, manifest in enumerate(manifests):
        objects = manifest.objects
        groups |= {ref.name.partition(".")[2] for ref in objects if ref.kind == DEFINITION}
        lacking_namespaces -= {manifest.namespace, *(ref.name for ref in objects if ref.kind == "Namespace")}
        for ref in objects:
            if ref.namespace in lacking_namespaces or not (ref.group in groups or ref.is_built_in):
                return count
    return len(manifests)


def _with_facts(document: Document, facts: Callable[[], Mapping[str, str]]) -> Document:
    def value(match: re.Match[str]) -> str:
        if match[1] not in facts():
            raise KilnError(f"{document.source}: this cluster has no {match[0]}; use one of {', '.join(facts())}")
        return facts()[match[1]]

    return replace(document, text=FACT.sub(value, document.text))


def _digests(path: Path, name: str = "") -> Iterator[tuple[str, str]]:
    if path.is_dir():
        for child in sorted(path.iterdir()):
            if child.name != ".git":
                yield from _digests(child, f"{name}/{child.name}")
    elif path.is_file():
        yield name, hashlib.sha256(path.read_bytes()).hexdigest()
