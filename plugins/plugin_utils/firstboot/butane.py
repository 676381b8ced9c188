"""Translates Butane to Ignition, with the program `butane`."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

from ...module_utils.errors import KilnError
from ..inventory.documents import load_mapping
from ..inventory.specs import Document


def translate(document: Document) -> Any:
    return json.loads(_run(document, _files_dir(document)))


def local_files(document: Document) -> dict[str, str]:
    """A digest of each file that the config takes in, by its name."""
    if not (folder := _files_dir(document)):
        return {}
    named = [folder / name for name in _local_names(load_mapping(document))]
    files = [file for path in named for file in (path, *path.rglob("*")) if file.is_file()]
    return {os.path.relpath(file, folder): sha256(file.read_bytes()).hexdigest() for file in files}


def _files_dir(document: Document) -> Path | None:
    """Butane takes one folder: the first that has all the files."""
    config = load_mapping(document)
    if "variant" not in config or not (names := list(_local_names(config))):
        return None
    missing = {folder: [name for name in names if not os.path.exists(folder / name)] for folder in document.folders}
    folder = min(missing, key=lambda folder: len(missing[folder]))
    if missing[folder]:
        advice = "give all its local files relative to it, or all relative to the inventory"
        raise KilnError(f"{document.source} needs {folder / missing[folder][0]}, which does not exist; {advice}")
    return folder


def _local_names(value: Any) -> Iterator[str]:
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        if inner and (key == "local" or str(key).endswith("_local")):
            # Butane reads even an absolute path below its folder.
            yield from (str(name).lstrip("/") for name in (inner if isinstance(inner, list) else [inner]))
        else:
            yield from _local_names(inner)


@cache
def _run(document: Document, files_dir: Path | None) -> str:
    if not shutil.which("butane"):
        raise KilnError(f"{document.source} is Butane; install the butane program, or give the Ignition that it makes")
    command = ["butane", "--strict", *(["--files-dir", str(files_dir)] if files_dir else [])]
    done = subprocess.run(command, input=document.text, capture_output=True, text=True, timeout=60, check=False)
    if done.returncode:
        raise KilnError(f"butane refuses {document.source}: {_without_excerpts(done.stderr)}")
    return done.stdout


def _without_excerpts(report: str) -> str:
    """Butane's complaints on one line, without the lines and values that it quotes, which may hold a secret."""
    report = re.sub(r"(?m)^ *(\d+ \|.*|\|[ ^]*)", "", report)
    report = re.sub(r"--> <stdin>:(\d+):\d+", r"line \1:", report)
    return " ".join(re.sub(r"`[^`]*`", "(hidden)", report).split())
