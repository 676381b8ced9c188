"""The secrets in an adopted config. Patches name each by a label, and the secrets file has its value."""

from __future__ import annotations

import base64
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import yaml

from ...inventory.specs import Document
from .network import Json
from .patches import BadConfig, documents_in, title

PREFIX = "kiln-kept:"

_WORDS = r"secret|passw|passphrase|token|credential|(?:api|access|private|preshared|auth)[_-]?key"
_SECRET_NAME = re.compile(rf"(?i)(?:{_WORDS}|(?:^|[_-])pass$|^auth$|[_-]key$)")
_PUBLIC_NAME = re.compile(r"ca|crt|cert|publicKey|image|certificates|.*[-_](?:file|path|auth|expiration)")
_CREDENTIALS = re.compile(rf"(?i)://[^\s/]+@|://\S+\?|PRIVATE KEY|(?:{_WORDS})\S*\s*[=:]|kind\W+secret\b")
_BLOB = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[A-Za-z0-9+/_-]{32,}={0,2}")
# Text of any format, in which nothing tells a secret from the rest.
_FREE_FORM = re.compile(
    r"machine\.files\[.*\]\.content|(?:machine\.env|EnvironmentConfig\.variables)\.(?!(?i:\w+_proxy)$).*"
    r"|cluster\.extraManifestHeaders\..*|ExtensionServiceConfig .*\.(?:environment\[.*\]|content)"
    r"|machine\.pods.*\.env\[.*\]\.value|cluster\.\w+\.env\.\w+"
)
_MANIFEST = re.compile(r"cluster\.inlineManifests\[.*\]\.contents|KubeInlineManifestConfig .*\.manifest")
_IN_MANIFEST = re.compile(rf"(?i){_WORDS}|[A-Za-z0-9+/]{{40}}")


def secrets_in(documents: Sequence[Json]) -> dict[str, str]:
    """What may be secret, by its place in the config."""
    return {place: value for document in documents for place, value in _secrets(document, title(document), "", {})}


def label(vm_name: str, place: str) -> str:
    return f"{vm_name}:{place}"


def withhold(data: Any, vm_name: str, secrets: Mapping[str, str]) -> Any:
    """`data` with labels in place of the `secrets` of that VM's config."""
    labels = {value: PREFIX + label(vm_name, place) for place, value in reversed(list(secrets.items()))}
    return _map_texts(data, lambda text: labels.get(text, text))


def labels_in(patches: Sequence[Document]) -> set[str]:
    texts: list[str] = []
    for patch in patches:
        _map_texts(list(documents_in(patch)), texts.append)
    return {text.removeprefix(PREFIX) for text in texts if text.startswith(PREFIX)}


def filled_in(patch: Document, values: Mapping[str, str] | None) -> Document:
    """The patch with its secrets. Without `values`, as in a rendering, it gets stand-ins that pass validation."""

    def fill(text: str) -> str:
        if not text.startswith(PREFIX):
            return text
        if values is None:
            is_url = re.search(r"(?i)(url|endpoints?|Manifests)(\[\d+\])?$", text)
            return "https://hidden.invalid" if is_url else base64.b64encode(b"hidden".ljust(32)).decode()
        if text.removeprefix(PREFIX) not in values:
            advice = "run adopt on the node that has it, or write the value itself, from Ansible Vault"
            raise BadConfig(patch.source, f"the cluster's secrets hold no {text}; {advice}")
        return values[text.removeprefix(PREFIX)]

    if PREFIX not in patch.text:
        return patch
    return replace(patch, text=yaml.safe_dump_all(_map_texts(list(documents_in(patch)), fill), sort_keys=False))


def _secrets(value: Any, place: str, name: str, siblings: Json) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _secrets(item, f"{place}.{key}".lstrip("."), str(key), value)
    elif isinstance(value, list):
        names = [_name(item) for item in value]
        for index, item in enumerate(value):
            is_unique = names[index] and names.count(names[index]) == 1
            yield from _secrets(item, f"{place}[{names[index] if is_unique else index}]", name, {})
    elif isinstance(value, str) and value not in ("", "true", "false") and _is_secret(value, place, name, siblings):
        yield place, value


def _is_secret(value: str, place: str, name: str, siblings: Json) -> bool:
    if _FREE_FORM.fullmatch(place) or _CREDENTIALS.search(value):
        return True
    if _MANIFEST.fullmatch(place):
        return bool(_IN_MANIFEST.search(value))
    if name == "key":  # A taint has one too.
        return "crt" in siblings or "cert" in siblings or bool(_BLOB.fullmatch(value))
    return not _PUBLIC_NAME.fullmatch(name) and bool(
        _SECRET_NAME.search(name) or (_BLOB.fullmatch(value) and not value.startswith("/"))
    )


def _name(item: Any) -> str:
    keys = ("name", "interface", "path", "mountPath") if isinstance(item, dict) else ()
    return next((str(item[key]) for key in keys if key in item), "")


def _map_texts(data: Any, change: Callable[[str], Any]) -> Any:
    if isinstance(data, dict):
        return {key: _map_texts(item, change) for key, item in data.items()}
    if isinstance(data, list):
        return [_map_texts(item, change) for item in data]
    return change(data) if isinstance(data, str) else data
