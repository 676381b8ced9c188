"""Makes a node's config fit for a pull request: readable, the same everywhere, and without its secrets."""

from __future__ import annotations

import base64
import gzip
import itertools
import json
import re
import zlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import unquote_to_bytes

import yaml

from .masking import MASK, SECRET_NAME, Masker

SECRET_KEY = re.compile(rf"(?i){SECRET_NAME}|auth$|authorization|(?:^|[_.-])(?:key|private|psk|pw|pwd)$")

# These look like secrets to `Masker`, and are what a reviewer wants to see.
_PUBLIC = re.compile(
    r"((?:ssh|ecdsa)-[a-z0-9@.-]+ AAAA[A-Za-z0-9+/]+=*|NOPASSWD: ?ALL|(?<=installer/)[0-9a-f]{64}"
    r"|(?<=-secureboot/)[0-9a-f]{64}|(?<=sha256:)[0-9a-f]{64})"
)
_DATA_URL = re.compile(r"(?s)data:(?P<type>[^,]*),(?P<data>.*)")
# NetworkManager and sudo insist on private files, whatever they hold.
_NO_SECRET_FILES = re.compile(r".*\.nmconnection|/etc/sudoers\.d/.*")


class _Dumper(yaml.SafeDumper):
    """In Python, as libyaml is not on every machine. A text of several lines stays several lines."""

    def represent_str(self, data: str) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", data, style="|" if "\n" in data else None)

    def ignore_aliases(self, data: Any) -> bool:
        return True


_Dumper.add_representer(str, _Dumper.represent_str)


class Redactor:
    def __init__(self, secrets: Iterable[str]) -> None:
        self._secrets = set(secrets)
        self._mask = Masker(self._secrets)

    def file(self, text: str) -> str:
        documents = _documents(text)
        redacted = self._written(text, self._data(documents)) if documents else self._prose(text)
        return redacted.removesuffix("\n") + "\n"

    def _text(self, text: str) -> str:
        """A text within a config may be a config itself. It keeps its layout unless that has a secret to take out."""
        documents = _documents(text) if "\n" in text or text.startswith("{") else []
        redacted = self._data(documents)
        return self._prose(text) if redacted == documents else self._written(text, redacted)

    def _written(self, original: str, documents: list[Any]) -> str:
        if original.lstrip().startswith('{"'):
            return json.dumps(documents[0], indent=2, ensure_ascii=False, default=str)
        header = "".join(itertools.takewhile(lambda line: line.startswith("#"), original.splitlines(keepends=True)))
        body = yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**20)
        return self._prose(header) + body

    def _prose(self, text: str) -> str:
        masked = self._mask(text)
        public = [word for word in _PUBLIC.findall(text) if word not in masked]
        if not public or any(
            secret in text and any(w in secret or secret in w for w in public) for secret in self._secrets
        ):
            return masked
        return "".join(part if index % 2 else self._mask(part) for index, part in enumerate(_PUBLIC.split(text)))

    def _data(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return dict(self._entry(value, key) for key in value)
        if isinstance(value, list):
            return [self._data(item) for item in value]
        if isinstance(value, str):
            return self._text(value)
        return MASK if isinstance(value, bytes | set | tuple) or str(value) in self._secrets else value

    def _entry(self, parent: Mapping[Any, Any], key: Any) -> tuple[Any, Any]:
        value = parent[key]
        if _is_secret(parent, str(key)):
            return key, _hidden(value)
        if key == "source" and (url := _DATA_URL.fullmatch(str(value))):
            # Ignition's files, which no one could review as they are.
            return "lines", self._text(_decoded(url)).splitlines()
        return self._prose(key) if isinstance(key, str) else key, self._data(value)


def _documents(text: str) -> list[Any]:
    """The maps that the text holds, if it is nothing else."""
    with suppress(yaml.YAMLError, ValueError):
        loaded = [json.loads(text)] if text.lstrip().startswith('{"') else yaml.safe_load_all(text)
        documents = [document for document in loaded if document is not None]
        if not text.startswith("#!") and all(isinstance(document, dict) for document in documents):
            return documents
    return []


def _is_secret(parent: Mapping[Any, Any], key: str) -> bool:
    if key in ("content", "contents", "append"):
        return _is_private_file(parent)
    if key in ("data", "stringData"):
        return parent.get("kind") == "Secret"
    if key == "value":
        return bool(SECRET_KEY.search(str(parent.get("name"))))
    is_taint = key == "key" and not {"effect", "operator"}.isdisjoint(parent)
    is_section = key == "passwd" and isinstance(parent[key], Mapping)  # Ignition's users and groups.
    return bool(SECRET_KEY.search(key)) and not (is_taint or is_section)


def _is_private_file(file: Mapping[Any, Any]) -> bool:
    """Whether others may not read it on the node, its name gives it away, or it is encoded and cannot be searched."""
    path, mode = str(file.get("path")), file.get("permissions", file.get("mode"))
    with suppress(ValueError):
        mode = int(mode, 8) if isinstance(mode, str) else mode
    is_closed = isinstance(mode, int) and not mode & 0o004
    is_encoded = file.get("encoding", "text/plain") != "text/plain"
    return is_encoded or bool((is_closed or SECRET_KEY.search(path)) and not _NO_SECRET_FILES.fullmatch(path))


def _hidden(value: Any) -> Any:
    """With its keys, and the switches among its values."""
    if isinstance(value, Mapping):
        return {key: _hidden(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_hidden(item) for item in value]
    return value if isinstance(value, bool) or value in (None, "") else MASK


def _decoded(url: re.Match[str]) -> str:
    try:
        data = unquote_to_bytes(url["data"])
        data = base64.b64decode(data) if url["type"].endswith("base64") else data
        return (gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data).decode()
    except (ValueError, OSError, EOFError, zlib.error):
        return MASK
