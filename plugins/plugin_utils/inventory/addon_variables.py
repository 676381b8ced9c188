"""The variables for manifests and charts, and the mistakes that show in them alone."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from ...module_utils.errors import KilnError
from ...module_utils.sizes import MIB
from . import values
from .documents import documents, load_all, load_mapping
from .problems import Problems, suggest
from .specs import ClusterSpec, Document
from .values import Origin, boolean, text
from .variable import Scope, Variable

MANIFESTS, CHARTS = "cluster_manifests", "cluster_charts"
OCI = "oci://"
FACT = re.compile(r"\$\{kiln\.(\w*)\}")
FACTS = (
    *("name", "endpoint", "api_host", "api_port", "vip", "dns_domain"),
    *("pod_subnet", "pod_subnet6", "service_subnet", "service_subnet6"),
)

# Helm's limit for a release's name.
_name = values.matching(
    r"[a-z0-9]([a-z0-9.-]{0,51}[a-z0-9])?", "a usable name; use up to 53 small letters, digits and hyphens"
)
_namespace = values.matching(
    r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", "a namespace; use up to 63 small letters, digits and hyphens"
)
_documents = partial(documents, limit=32 * MIB)


def _label_value(value: Any, origin: Origin) -> str:
    return str(value).lower() if isinstance(value, bool) else text(value, origin)


def _content(value: Any, origin: Origin) -> tuple[Document, ...]:
    if isinstance(value, list):
        entries = ((entry, replace(origin, variable=f"{origin.variable}[{n}]")) for n, entry in enumerate(value))
        return tuple(document for entry in entries for document in _content(*entry))
    if isinstance(value, str) and re.fullmatch(r"\S+", value):
        if "://" in value:
            raise KilnError("is a URL, whose content could change unseen; download the file, and give its path")
        if (folder := values.path(value, origin)).is_dir():
            files = (file for file in folder.iterdir() if re.search(r"\.(ya?ml|json)(\.j2)?$", file.name))
            return _documents(sorted(map(str, files)), origin)
    return _documents(value, origin)


def _version(value: Any, origin: Origin) -> str:
    if isinstance(value, float):
        raise KilnError(f"YAML read this as the number {value}, as it reads 1.10 as 1.1; write all three parts")
    return text(value, origin)


def _chart_source(value: Any, origin: Origin) -> str:
    """A path becomes absolute. A bare name may be one too, which only the whole entry shows."""
    word = text(value, origin)
    return str(values.path(word, origin)) if "://" not in word and re.search(r"/|\.tgz$", word) else word


_COMMON: dict[str, values.Parser[Any]] = {
    "namespace": _namespace,
    "namespace_labels": values.map_of(_label_value, text),
    "state": values.choice("present", "absent"),
    "once": boolean,
    "wait": boolean,
}
_chart = values.options(
    chart=_chart_source,
    repo=values.matching(r"(https?|oci)://[^\s@]+", "a repository; give its https:// or oci:// URL, with no password"),
    version=_version,
    values=_documents,
    username=text,
    password=text,
    ca_file=values.existing_file,
    plain_http=boolean,
    **_COMMON,
)


def _manifest(value: Any, origin: Origin) -> dict[str, Any]:
    has_options = isinstance(value, Mapping) and not {"apiVersion", "kind"} & value.keys()
    if has_options:
        return values.options(content=_content, **_COMMON)(value, origin)
    return {"content": _content(value, origin)} if value is not None else {}


VARIABLES = (
    Variable(
        MANIFESTS,
        Scope.CLUSTER,
        values.map_of(_manifest, _name),
        "[Manifests](addons.md#manifests) by name: data, text, a file, a folder or a list of those; or a map of that "
        "as `content`, with `namespace`, `namespace_labels`, `state`, `once` and `wait`.",
        default={},
    ),
    Variable(
        CHARTS,
        Scope.CLUSTER,
        values.map_of(_chart, _name),
        "[Helm releases](addons.md#charts) by name: `chart`, `repo`, `version`, `namespace`, `namespace_labels`, "
        "`values`, `state`, `once`, `wait`, `username`, `password`, `ca_file` and `plain_http`.",
        default={},
    ),
    Variable(
        "cluster_helm_binary",
        Scope.CLUSTER,
        values.existing_file,
        "Your own Helm, 3.13 or later.",
        default_doc="the one on PATH, else a download",
    ),
    Variable(
        "cluster_helm_release_url",
        Scope.CLUSTER,
        text,
        "Where Helm's archives and their checksums are downloaded from.",
        default="https://get.helm.sh",
    ),
    Variable(
        "cluster_kubeconfig_merge",
        Scope.CLUSTER,
        values.path,
        "A kubeconfig, such as `~/.kube/config`, that also gets [this cluster's context](addons.md#your-kubeconfig).",
    ),
)


def objects_in(document: Document, *, strict: bool = True) -> Iterator[dict[str, Any]]:
    """What is no object is refused if `strict`, and else left out."""
    for number, loaded in enumerate(load_all(document), 1):
        is_list = isinstance(loaded, dict) and str(loaded.get("kind")).endswith("List") and "items" in loaded
        for each in (loaded["items"] or []) if is_list else loaded if isinstance(loaded, list) else [loaded]:
            metadata = each.get("metadata") if isinstance(each, dict) else None
            named = isinstance(metadata, dict) and (each.get("apiVersion"), each.get("kind"), metadata.get("name"))
            if named and all(word and isinstance(word, str) for word in named):
                yield each
            elif strict:
                raise KilnError(
                    f"document {number} of {document.source} is no Kubernetes object; "
                    "give it an apiVersion, a kind and a metadata.name, each as text"
                )


def check_addons(cluster: ClusterSpec, problems: Problems) -> None:
    for variable, find_mistakes in ((MANIFESTS, _manifest_mistakes), (CHARTS, _chart_mistakes)):
        for name, given in cluster.settings[variable].items():
            if given.get("state") == "absent":
                continue
            try:
                mistakes = [*_common_mistakes(cluster, given), *find_mistakes(given)]
            except KilnError as error:
                mistakes = [str(error)]
            for mistake in mistakes:
                problems.add("all", variable, f"{name}: {mistake}")


def _common_mistakes(cluster: ClusterSpec, given: Mapping[str, Any]) -> Iterator[str]:
    if given.get("namespace_labels") and "namespace" not in given:
        yield "has namespace_labels; add the namespace that gets them"
    texts = (document.text for document in (*given.get("content", ()), *given.get("values", ())))
    for fact in sorted({fact for each in texts for fact in FACT.findall(each)}):
        if fact not in FACTS:
            yield f"${{kiln.{fact}}} is no fact; {suggest(fact, FACTS)}"
        elif fact == "vip" and not cluster.vip:
            yield "names ${kiln.vip}; set cluster_vip, or use ${kiln.api_host}"


def _manifest_mistakes(given: Mapping[str, Any]) -> Iterator[str]:
    if not [each for document in given.get("content", ()) for each in objects_in(document)]:
        yield "has no object; give its content, or remove it from the cluster with state: absent"


def _chart_mistakes(given: Mapping[str, Any]) -> Iterator[str]:
    chart = given.get("chart", "")
    for document in given.get("values", ()):
        load_mapping(document)
    if not chart:
        yield "has no chart; add its name and its repo, an oci:// reference, or a path"
    elif "repo" in given and "/" in chart:
        yield "has a repo, so chart is a name in it; write it with no slash, such as cilium"
    elif chart.startswith("/"):
        if not values.path(chart, Origin("")).exists():
            yield f"there is no chart at {chart}; give a path relative to the inventory, or a name and its repo"
        if unused := sorted(given.keys() & {"version", "username", "password", "ca_file", "plain_http"}):
            yield f"is a local chart, for which {unused[0]} means nothing; remove it"
    elif "repo" not in given and "://" not in chart:
        yield f"add the repo that has {chart}, or write a local chart as ./{chart}"
    if ("username" in given) != ("password" in given):
        yield "needs both username and password, or neither"
    elif "username" in given and "repo" not in given and chart.startswith("http"):
        yield "has a username, which Kiln sends only to a repository; give repo, and the chart's name"
