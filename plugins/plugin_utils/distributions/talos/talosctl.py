"""Finding and running talosctl. Secrets reach it as files in the run's private folder, never as arguments."""

from __future__ import annotations

import os
import re
import subprocess
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from ....module_utils.errors import KilnError
from ....module_utils.images.fetch import download
from ...state.cache import release_folder
from ...state.programs import installed, run_program, this_platform
from .versions import DEFAULT_TALOS, TALOS, VERSION, minor

# A fleet is awaited all at once, but each call is a large process.
_CALLS = threading.BoundedSemaphore(32)
_TIMEOUT = 120
_CODE = re.compile(r"code = (\w+) desc = ")


class TalosctlError(KilnError):
    """`code` is gRPC's name for the failure, if the node sent one."""

    def __init__(self, output: str) -> None:
        super().__init__(summarise(output))
        self.code = found[1] if (found := _CODE.search(output)) else ""


@dataclass(frozen=True)
class Talosctl:
    path: str
    version: str

    @classmethod
    def find(cls, settings: Mapping[str, Any], version: str) -> Talosctl:
        """A talosctl for a cluster that runs `version`."""
        if settings["talos_binary"]:
            own = cls._at(str(settings["talos_binary"]))
            if own is None:
                raise KilnError(f"talos_binary: {settings['talos_binary']} is not a talosctl that runs on this machine")
            if minor(own.version) < minor(version):
                raise KilnError(f"talos_binary: talosctl {own.version} is older than Talos {version}; get a newer one")
            return own
        fitting = (found for found in cls._installed() if minor(found.version) == minor(version))
        return next(fitting, None) or cls(_download(settings["talos_release_url"], version), version)

    @classmethod
    def for_asking(cls, settings: Mapping[str, Any]) -> Talosctl:
        """One that can ask a node of any version what it runs."""
        installed = None if settings["talos_binary"] else next(cls._installed(), None)
        return installed or cls.find(settings, settings[TALOS] or DEFAULT_TALOS)

    @classmethod
    def _installed(cls) -> Iterator[Talosctl]:
        return filter(None, map(cls._at, installed("talosctl")))

    @classmethod
    def _at(cls, path: str) -> Talosctl | None:
        try:
            version = VERSION.search(cls(path, "").run("version", "--client", "--short"))
        except KilnError:
            return None
        return cls(path, version[0]) if version else None

    def run(self, *arguments: str | Path, timeout: float = _TIMEOUT, proxy: str | None = None) -> str:
        return self._execute(arguments, timeout, proxy).stdout

    def validate(self, config: Path) -> list[str]:
        """The warnings about a valid config. `--strict` would refuse fields that are deprecated and still work."""
        done = self._execute(("validate", "--mode=cloud", "--config", config), _TIMEOUT, None)
        return [summarise(warning) for warning in done.stderr.split("WARNING: ")[1:]]

    def _execute(
        self, arguments: Sequence[str | Path], timeout: float, proxy: str | None
    ) -> subprocess.CompletedProcess[str]:
        # The user's proxy is for the internet, and the user's talosconfig for other clusters.
        environment = {
            name: value
            for name, value in os.environ.items()
            if not name.lower().endswith("_proxy") and not name.startswith(("TALOS", "SIDERO"))
        }
        try:
            with _CALLS:
                done = run_program(
                    self.path, arguments, environment | ({"https_proxy": proxy} if proxy else {}), timeout
                )
        except subprocess.TimeoutExpired:
            raise TalosctlError(f"no answer within {timeout:.0f} s") from None
        if done.returncode:
            raise TalosctlError(done.stderr.strip() or done.stdout)
        return done


def summarise(output: str) -> str:
    """An error on one line, without the parts of a config that talosctl and nodes quote."""
    output = re.split(r"\n\s*diff:", output)[0].replace("generating PKI and tokens", "")
    reasons, found, excerpt = output.partition("unknown keys found during decoding:")
    if found:
        reasons += "unknown keys: "
        with suppress(yaml.YAMLError):
            reasons += ", ".join(_paths(yaml.safe_load(excerpt)))
    reasons = re.sub(r"`[^`]*`|[A-Za-z0-9+/]{65,}=*", "(hidden)", reasons)
    return " ".join(re.sub(r"rpc error: code = \w+ desc = |\d+ errors? occurred:", "", reasons).split())


def _paths(value: object) -> list[str]:
    """The dotted keys in a document, without its values."""
    if isinstance(value, list):
        return [path for item in value for path in _paths(item)]
    if isinstance(value, dict):
        return [f"{key}.{path}".rstrip(".") for key, item in value.items() for path in _paths(item) or [""]]
    return []


def _download(release_url: str, version: str) -> str:
    name = f"talosctl-{this_platform()}"
    source = release_url.rstrip("/")
    program = release_folder("talosctl", source, version) / name
    if not program.exists():
        folder = f"{source}/{version}"
        try:
            download(f"{folder}/{name}", program, f"{folder}/sha256sum.txt", mode=0o755)
        except KilnError as error:
            raise KilnError(f"talosctl {version} is needed. {error} Or give your own as talos_binary.") from None
    return str(program)
