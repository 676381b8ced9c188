"""Finding and running Helm. Values and passwords reach it as files in the run's private folder, never as arguments."""

from __future__ import annotations

import base64
import json
import os
import re
import subprocess
import tarfile
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from ...module_utils.atomic import replacing
from ...module_utils.errors import KilnError
from ...module_utils.images.fetch import download
from ..inventory.addon_variables import OCI
from ..kubernetes.api import Api
from ..kubernetes.kubeconfig import Kubeconfig
from ..state.cache import release_folder
from ..state.programs import installed, run_program, this_platform
from .wanted import Chart

VERSION = "v4.2.0"
_OLDEST = (3, 13)  # The first that labels releases.
_TIMEOUT = 300
# Helm's own deadline is for each hook, and a chart may have several.
_HOOKS = 4
# The user's proxy is for the internet, and these settings are for other clusters.
_NOT_FOR_THE_CLUSTER = re.compile(r"(?i).*_proxy|HELM_(KUBE.*|DRIVER.*|NAMESPACE|DEBUG)")


class HelmError(KilnError):
    """In Helm's words, which may quote a value."""


@dataclass(frozen=True)
class Helm:
    path: str
    version: tuple[int, int]

    @classmethod
    def find(cls, settings: Mapping[str, Any]) -> Helm:
        if own := settings["cluster_helm_binary"]:
            if helm := cls._at(str(own)):
                return helm
            raise KilnError(f"cluster_helm_binary: {own} is no Helm of version 3.13 or later that runs on this machine")
        helm = next(filter(None, map(cls._at, installed("helm"))), None)
        if helm := helm or cls._at(_download(settings["cluster_helm_release_url"])):
            return helm
        raise KilnError("the downloaded Helm does not run on this machine; give your own as cluster_helm_binary")

    @classmethod
    def _at(cls, path: str) -> Helm | None:
        try:
            found = re.match(r"v?(\d+)\.(\d+)", cls(path, _OLDEST).run("version", "--short"))
        except KilnError:
            return None
        return cls(path, version) if found and (version := (int(found[1]), int(found[2]))) >= _OLDEST else None

    def run(self, *arguments: str | Path, timeout: float = _TIMEOUT, env: Mapping[str, str] | None = None) -> str:
        try:
            done = run_program(self.path, arguments, env, timeout)
        except subprocess.TimeoutExpired:
            raise HelmError(f"helm {arguments[0]} did not end within {timeout:.0f} s") from None
        if done.returncode:
            raise HelmError(" ".join(done.stderr.split("Error: ", 1)[-1].split()))
        return done.stdout


class Session:
    """Helm at work on one release."""

    def __init__(self, helm: Helm, chart: Chart, api: Api, scratch_dir: Path, timeout: int) -> None:
        self._helm, self._chart, self._api, self._timeout = helm, chart, api, timeout
        self._folder = Path(tempfile.mkdtemp(dir=scratch_dir))
        self._package = Path(chart.chart)

    def fetch(self, version: str) -> str:
        """Get the chart, so that a repository's failure leaves no failed release. Gives its version."""
        chart = self._chart
        if not chart.is_local:
            options = [
                *([f"--version={version}"] if version else []),
                *([f"--ca-file={chart.ca_file}"] if chart.ca_file else []),
                *(["--plain-http"] if chart.plain_http else []),
            ]
            self._helm.run("pull", *self._source(), *options, f"--destination={self._folder}")
            self._package = next(self._folder.glob("*.tgz"))
        found = re.search(r"""(?m)^version: ["']?([^\s"']+)""", self._helm.run("show", "chart", self._package))
        return found[1] if found else version

    def render(self, api_versions: Sequence[str], *, upgrade: bool) -> str:
        """What the release would hold, without its hooks."""
        kubernetes = self._api.get("/version")["gitVersion"]
        capabilities = [f"--kube-version={kubernetes}", *(f"--api-versions={each}" for each in api_versions)]
        # An upgrade may look up what it made before. Before an install, the server may lack the chart's kinds.
        stage = ["--is-upgrade", "--dry-run=server"] if upgrade else ["--include-crds"]
        return self._on_cluster("template", *self._release(), "--no-hooks", *stage, *capabilities)

    def installed(self) -> str:
        return self._on_cluster("get", "manifest", self._chart.name)

    def install(self, labels: str) -> int:
        """Gives the new revision."""
        # Helm 4's server-side apply would fight the controllers that fill in a chart's own fields.
        alike = ["--server-side=false"] if self._helm.version >= (4, 0) else []
        options = ["--install", "--reset-values", f"--labels={labels}", f"--timeout={self._timeout}s", "--output=json"]
        output = self._on_cluster("upgrade", *self._release(), *options, *alike)
        return int(json.loads(output)["version"])

    def uninstall(self) -> None:
        self._on_cluster("uninstall", self._chart.name, f"--timeout={self._timeout}s")

    def _source(self) -> list[str]:
        chart = self._chart
        if chart.reference.startswith(OCI):
            if not chart.username:
                return [chart.reference]
            login = {"auth": base64.b64encode(f"{chart.username}:{chart.password}".encode()).decode()}
            config = self._write("config.json", json.dumps({"auths": {urlsplit(chart.reference).netloc: login}}))
            return [chart.reference, f"--registry-config={config}"]
        if not chart.repo:
            return [chart.reference]
        repository = {"name": "kiln", "url": chart.repo, "caFile": str(chart.ca_file or "")}
        repository |= {"username": chart.username, "password": chart.password}
        config = self._write("repositories.yaml", json.dumps({"repositories": [repository]}))
        options = [f"--repository-config={config}", f"--repository-cache={self._folder}"]
        strict = ["--fail-on-repo-update-fail"] if self._helm.version < (3, 18) else []
        try:
            self._helm.run("repo", "update", *options, *strict)
        except HelmError:
            raise HelmError(f"{chart.repo} gave no index.yaml; check repo, ca_file, username and password") from None
        return [f"kiln/{chart.chart}", *options]

    def _release(self) -> list[str | Path]:
        files = (self._write(f"values-{number}.yaml", each.text) for number, each in enumerate(self._chart.values, 1))
        return [self._chart.name, self._package, *(f"--values={file}" for file in files)]

    def _on_cluster(self, *arguments: str | Path) -> str:
        url, server_name = self._api.way_in()
        kubeconfig = self._write("kubeconfig", Kubeconfig(url, self._api.credentials).dumps("kiln"))
        return self._helm.run(
            *arguments,
            f"--namespace={self._chart.namespace}",
            f"--kubeconfig={kubeconfig}",
            f"--kube-tls-server-name={server_name}",
            timeout=_HOOKS * self._timeout + _TIMEOUT,
            env={name: value for name, value in os.environ.items() if not _NOT_FOR_THE_CLUSTER.fullmatch(name)},
        )

    def _write(self, name: str, text: str) -> Path:
        with replacing(self._folder / name, durable=False) as stream:
            stream.write(text.encode())
        return self._folder / name


def _download(release_url: str) -> str:
    system = this_platform()
    source = release_url.rstrip("/")
    program = release_folder("helm", source, VERSION) / f"helm-{system}"
    if program.exists():
        return str(program)
    url = f"{source}/helm-{VERSION}-{system}.tar.gz"
    try:
        with tempfile.TemporaryDirectory() as folder:
            download(url, archive := Path(folder, "helm.tar.gz"), f"{url}.sha256sum")
            program.parent.mkdir(parents=True, exist_ok=True)
            with tarfile.open(archive) as packed, replacing(program, mode=0o755) as stream:
                stream.writelines(packed.extractfile(f"{system}/helm") or ())
    except (KilnError, tarfile.TarError, KeyError, OSError) as error:
        raise KilnError(f"Helm is needed. {error} Or give your own as cluster_helm_binary.") from None
    return str(program)
