"""Parsers for values that are given as data, as text or as the path of a file."""

from __future__ import annotations

import base64
import binascii
import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from ...module_utils.errors import KilnError
from ...module_utils.serialise import dump_yaml
from ...module_utils.sizes import MIB, format_size
from .specs import Document
from .values import Origin, existing_file, text

MAX_DOCUMENT_SIZE = MIB

_HIDDEN_CAUSES = {
    "\n```": "remove the Markdown fence around it",
    "\n\t": "indent it with spaces, not tabs",
    "\xa0": "replace its no-break spaces with plain ones",
}
_KEY_TYPE = r"(?:sk-)?(?:ssh|ecdsa)-[a-z0-9@.-]+"
_PUBLIC_KEY = re.compile(rf"(?:.*?\s)?(?P<type>{_KEY_TYPE})\s+(?P<blob>[A-Za-z0-9+/=]+)(?:\s.*)?")

_Loader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class _KubernetesLoader(_Loader):
    """A date, `=` and `22:22` are text."""

    def construct_number(self, node: yaml.ScalarNode) -> Any:
        return node.value if ":" in node.value else _Loader.yaml_constructors[node.tag](self, node)


for _tag in ("timestamp", "value", "binary"):
    _KubernetesLoader.add_constructor(f"tag:yaml.org,2002:{_tag}", _Loader.construct_yaml_str)
for _tag in ("int", "float"):
    _KubernetesLoader.add_constructor(f"tag:yaml.org,2002:{_tag}", _KubernetesLoader.construct_number)


def documents(value: Any, origin: Origin, limit: int = MAX_DOCUMENT_SIZE) -> tuple[Document, ...]:
    """One document or a list of them. Only a file that ends in `.j2` is rendered."""
    if isinstance(value, list):
        return tuple(
            document
            for index, entry in enumerate(value)
            for document in documents(entry, replace(origin, variable=f"{origin.variable}[{index}]"), limit)
        )
    source, folders = origin.variable, origin.folders
    if isinstance(value, Mapping):
        content = dump_yaml(value)
    elif _is_path(text(value, origin)):
        file = existing_file(value, origin)
        source, content = f"{source} ({file.name})", read_text(file, limit)
        folders = (file.parent, *folders)
        content = origin.render(content) if file.suffix == ".j2" else content
    else:
        content = _normalise(str(value))
    _check_size(len(content.encode()), "it", limit)
    return (Document(source, content, folders),) if content.strip() else ()


def load_yaml(document: Document) -> Any:
    with _reporting_mistakes(document):
        return yaml.load(document.text, Loader=_Loader)


def load_all(document: Document) -> list[Any]:
    """The documents that are not empty, as Kubernetes reads them."""
    with _reporting_mistakes(document):
        return [each for each in yaml.load_all(document.text, Loader=_KubernetesLoader) if each is not None]


@contextmanager
def _reporting_mistakes(document: Document) -> Iterator[None]:
    """An error gives the position and never the text, which may hold a secret."""
    try:
        yield
    except (yaml.YAMLError, ValueError) as error:  # The second is for a date such as 2026-13-01.
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        found = (advice for text, advice in _HIDDEN_CAUSES.items() if text in f"\n{document.text}")
        advice = next(found, "check its indentation and quotes")
        raise KilnError(f"{document.source} is not valid YAML{where}; {advice}") from None


def load_mapping(document: Document) -> dict[str, Any]:
    loaded = load_yaml(document)
    if not isinstance(loaded, dict | None):
        raise KilnError(f"{document.source} must be a map; write it as `key: value` lines")
    return loaded or {}


def ssh_keys(value: Any, origin: Origin) -> tuple[str, ...]:
    """Public keys, each given as text or as the path of a file of keys."""
    if isinstance(value, list):
        return tuple(key for entry in value for key in ssh_keys(entry, origin))
    content = _normalise(text(value, origin))
    if "PRIVATE KEY" in content or re.search(rf"(^|\s){_KEY_TYPE}\s", content):
        return _keys_in(re.sub(rf",\s*(?={_KEY_TYPE}\s)", "\n", content), "the value")
    files = [existing_file(part, origin) for part in content.split(",") if part.strip()]
    return tuple(key for file in files for key in _keys_in(read_text(file), str(file)))


def read_text(file: Path, limit: int = MAX_DOCUMENT_SIZE) -> str:
    """A text file, as any editor may have saved it."""
    try:
        _check_size(file.stat().st_size, str(file), limit)
        content = unzipped(file.read_bytes(), str(file))
        wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return _normalise(content.decode("utf-16" if wide else "utf-8"))
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise KilnError(f"line {line} of {file} is not UTF-8; save the file as UTF-8") from None
    except OSError as error:
        raise KilnError(f"cannot read {file}: {error.strerror}") from None


def unzipped(content: bytes, source: str) -> bytes:
    if not content.startswith(b"\x1f\x8b"):
        return content
    try:
        content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(MAX_DOCUMENT_SIZE + 1)
    except (OSError, EOFError, zlib.error):
        raise KilnError(f"{source} is a broken gzip file; give it unpacked") from None
    _check_size(len(content), source)
    return content


def _keys_in(content: str, source: str) -> tuple[str, ...]:
    if "PRIVATE KEY" in content:
        raise KilnError(f"{source} is a private key; give the public one, which is in the .pub file beside it")
    keys = tuple(line for line in map(str.strip, content.splitlines()) if line and not line.startswith("#"))
    if not keys or not all(map(_is_public_key, keys)):
        raise KilnError(f"{source} is not an OpenSSH public key; give whole lines like `ssh-ed25519 AAAA... name`")
    return keys


def _is_public_key(line: str) -> bool:
    match = _PUBLIC_KEY.fullmatch(line)
    try:
        return bool(match and base64.b64decode(match["blob"])[4:].startswith(match["type"].encode()))
    except binascii.Error:
        return False


def _is_path(value: str) -> bool:
    return bool(value) and "\n" not in value and ": " not in value and not value.startswith(("#", "{", "["))


def _normalise(content: str) -> str:
    return content.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _check_size(size: int, what: str, limit: int = MAX_DOCUMENT_SIZE) -> None:
    if size > limit:
        raise KilnError(f"{what} is larger than {format_size(limit)}; have the guest download large files")
