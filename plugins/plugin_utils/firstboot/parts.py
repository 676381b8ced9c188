"""Takes user-data in any of cloud-init's formats apart."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from email import message_from_bytes
from functools import cached_property
from typing import Any

from ...module_utils.errors import KilnError
from ..inventory.documents import load_mapping, load_yaml, unzipped
from ..inventory.specs import Document

CONFIG = "text/cloud-config"
TEMPLATE = "text/jinja2"
SCRIPT = "text/x-shellscript"
HANDLER = "text/part-handler"
_ARCHIVE = "text/cloud-config-archive"
_INCLUDE = "text/x-include-url"
_PATCH = "text/cloud-config-jsonp"
_BY_FIRST_LINE = {
    "#!": SCRIPT,
    "#cloud-boothook": "text/cloud-boothook",
    "#cloud-config-archive": _ARCHIVE,
    "#cloud-config-jsonp": _PATCH,
    "#cloud-config": CONFIG,
    "#include": _INCLUDE,
    "#part-handler": HANDLER,
    r"## *template: *jinja": TEMPLATE,
}
_INCLUDES = (_INCLUDE, "text/x-include-once-url")
KNOWN_TYPES = {*_BY_FIRST_LINE.values(), *_INCLUDES, *(f"{SCRIPT}-per-{when}" for when in ("boot", "instance", "once"))}
_MIME = re.compile(r"(From .*\n)?([\w-]+:.*\n([ \t].*\n)*)*?(mime-version|content-type):", re.IGNORECASE)


@dataclass(frozen=True)
class Part:
    source: str
    kind: str  # Its MIME type.
    content: bytes = field(repr=False)
    filename: str | None = None  # Scripts run in the order of their names.

    @property
    def text(self) -> str:
        return self.content.decode(errors="replace")

    @cached_property
    def config(self) -> dict[str, Any]:
        """What it sets. Of a template, which only the guest can render, as much as shows without the expressions."""
        if self.kind == CONFIG:
            return load_mapping(Document(self.source, self.text))
        if self.kind == TEMPLATE and re.search(r"(?m)^#cloud-config\s*$", self.text):
            bare = re.sub(r"(?s){{.*?}}", "JINJA", re.sub(r"(?s){%.*?%}|{#.*?#}", "", self.text))
            with suppress(KilnError):
                return load_mapping(Document(self.source, bare))
        return {}

    @property
    def may_replace(self) -> bool:
        """Whether it can overwrite earlier parts, whatever its headers say."""
        chooses = self.kind == TEMPLATE and re.search("merge_(how|type)", self.text)
        return bool(chooses) or self.kind in (*_INCLUDES, _PATCH)


def read_parts(documents: Sequence[Document]) -> list[Part]:
    return [part for document in documents for part in _parts_of(document)]


def _parts_of(document: Document) -> Iterator[Part]:
    content = document.text.encode()
    if not _MIME.match(document.text.lstrip()):
        yield from _opened(Part(document.source, _sniff(content) or CONFIG, content))
        return
    leaves = [leaf for leaf in message_from_bytes(content.lstrip()).walk() if not leaf.is_multipart()]
    for number, leaf in enumerate(leaves, 1):
        source, kind = f"part {number} of {document.source}", leaf.get_content_type()
        payload = leaf.get_payload(decode=True)
        if leaf.get_content_maintype() == "multipart" or not isinstance(payload, bytes):
            raise KilnError(f"{document.source} is MIME without parts; correct its boundary")
        if re.fullmatch(r"application/(x-)?(g(un)?zip|compress).*", kind):
            kind, payload = "text/plain", unzipped(payload, source)
        # cloud-init believes the first line rather than these types.
        if kind in ("text/plain", "text/x-not-multipart", SCRIPT):
            kind = _sniff(payload) or kind
        yield from _opened(Part(source, kind, payload, leaf.get_filename()))


def _opened(part: Part) -> Iterator[Part]:
    if part.kind != _ARCHIVE:
        yield part
        return
    entries = load_yaml(Document(part.source, part.text)) or []
    for number, written in enumerate(entries if isinstance(entries, list) else [None], 1):
        entry = written if isinstance(written, dict) else {"content": written}
        content = entry.get("content")
        content = content.encode() if isinstance(content, str) else content
        if not isinstance(content, bytes):
            raise KilnError(f"{part.source} is no cloud-config archive; write a list whose entries have `content: |`")
        # Without a type it counts as cloud-config, which text without any key cannot be.
        kind = str(entry.get("type") or _sniff(content) or (CONFIG if b":" in content else "text/plain")).lower()
        if not re.fullmatch(r"[\w.+-]+/[\w.+-]+", kind):
            raise KilnError(f"entry {number} of {part.source} has no MIME type as its `type`; write one like {SCRIPT}")
        filename = str(entry.get("filename") or "").strip() or None
        yield from _opened(Part(f"entry {number} of {part.source}", kind, content, filename))


def _sniff(content: bytes) -> str | None:
    start = content.lstrip()[:80].decode(errors="replace").lower()
    return next((kind for pattern, kind in _BY_FIRST_LINE.items() if re.match(pattern, start)), None)
