"""A node's schematic, from which the Image Factory builds both its image and its installer."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import yaml

from ....module_utils.errors import KilnError
from ....module_utils.serialise import merge
from ...inventory import documents, values
from ...inventory.values import Origin

EXTENSIONS, KERNEL_ARGS, SCHEMATIC = "talos_extensions", "talos_kernel_args", "talos_schematic"

_ID = "[0-9a-f]{64}"
_IN_REFERENCE = re.compile(rf"/image/({_ID})/v?\d|installer(?:-secureboot)?/({_ID})[:@]")
# Text that Go puts in double quotes, as YAML 1.1 or 1.2 would read it as something else.
_NO_TEXT = re.compile(
    r"|~|null|true|false|yes|no|on|off|y|n|[-+]?(\d[\d_]*(:[0-5]?\d)*\.?\d*|\.\d+)(e[-+]?\d+)?|0[xob][0-9a-f_]+", re.I
)


def _verbatim(value: Any, origin: Origin) -> str:
    return value if isinstance(value, str) else values.text(value, origin)


def _each(item: values.Parser[Any]) -> values.Parser[list[Any]]:
    return lambda value, origin: [item(entry, origin) for entry in (value if isinstance(value, list) else [value])]


# The factory refuses keys that it does not know.
_DATA = values.options(
    owner=values.text,
    overlay=values.options(image=values.text, name=values.text, options=values.data),
    customization=values.options(
        embeddedMachineConfiguration=_verbatim,
        extraKernelArgs=_each(_verbatim),
        meta=_each(values.options(key=values.integer(0, 255), value=_verbatim)),
        systemExtensions=values.options(officialExtensions=_each(values.text)),
        bootloader=values.choice("sd-boot", "dual-boot", "grub"),
        secureboot=values.options(enrollKeys=values.text, includeWellKnownCertificates=values.boolean),
        diskImage=values.options(sectorSize=values.integer(0, 65536)),
    ),
)
# The order in which the factory writes its keys, which is part of the id.
_ORDER = """owner overlay customization image name options embeddedMachineConfiguration extraKernelArgs meta
    systemExtensions officialExtensions bootloader secureboot diskImage key value enrollKeys
    includeWellKnownCertificates sectorSize"""


def parse_schematic(value: Any, origin: Origin) -> dict[str, Any]:
    """The schematic's data, or `{"id": ...}`."""
    if isinstance(value, str) and re.fullmatch(r"[0-9a-fA-F]{32,}", value.strip()):
        return {"id": values.matching(_ID, "a schematic's id; give all 64 digits", lower=True)(value, origin)}
    data: dict[str, Any] = {}
    for document in documents.documents(value, origin):
        data = merge(data, _DATA(documents.load_mapping(document), origin))
    return data


def parse_kernel_args(value: Any, origin: Origin) -> tuple[str, ...]:
    """Split as the kernel splits them: a comma is part of an argument, and so is a space in quotes."""
    return tuple(word for line in _each(values.text)(value, origin) for word in re.findall(r'(?:"[^"]*"|\S)+', line))


def id_in(reference: str | None) -> str | None:
    """The schematic that a factory's image URL or installer names."""
    found = _IN_REFERENCE.search(reference or "")
    return (found[1] or found[2]) if found else None


@dataclass(frozen=True)
class Schematic:
    id: str
    text: str | None = field(default=None, compare=False, repr=False)  # None if only the factory knows what it holds.
    extensions: tuple[str, ...] = field(default=(), compare=False)

    @classmethod
    def of(
        cls, extensions: Iterable[str] = (), kernel_args: Iterable[str] = (), whole: Mapping[str, Any] | None = None
    ) -> Schematic:
        """`whole` keeps its order, and so by itself has the id that the user knows it by."""
        whole = whole or {}
        names = sorted({name if "/" in name else f"siderolabs/{name}" for name in extensions})
        if "id" in whole:
            if (described := cls.of(names, kernel_args)).id == whole["id"] and len(whole) == 1:
                return described
            if names or kernel_args or len(whole) > 1:
                raise KilnError(
                    f"is an id, to which nothing can be added; give the schematic itself, or leave out {EXTENSIONS}, "
                    f"{KERNEL_ARGS} and other layers"
                )
            return cls(whole["id"])
        own = whole.get("customization", {})
        listed = own.get("systemExtensions", {}).get("officialExtensions", [])
        added = [name for name in names if name not in listed]
        more = {
            "extraKernelArgs": [word for word in kernel_args if word not in own.get("extraKernelArgs", ())],
            "systemExtensions": {"officialExtensions": added},
        }
        data = _canonical(merge(whole, {"customization": more}))
        text = "".join(f"{line}\n" for line in _lines(data | {"customization": data.get("customization", {})}))
        return cls(hashlib.sha256(text.encode()).hexdigest(), text, (*listed, *added))


def _canonical(value: Any) -> Any:
    """In the factory's order, and without what it leaves out for being empty."""
    if isinstance(value, list):
        return [_canonical(item) for item in value]
    if not isinstance(value, Mapping):
        return value
    items = {
        key: json.loads(json.dumps(value[key], sort_keys=True, default=str))
        if key == "options"
        else _canonical(value[key])
        for key in sorted(value, key=_ORDER.split().index)
    }
    return {key: item for key, item in items.items() if item or key in ("key", "value")}


def _lines(data: Mapping[str, Any], step: int = 4) -> Iterator[str]:
    """As Go's YAML library lays it out, which PyYAML cannot: the id is the digest of these exact bytes."""
    for key, value in data.items():
        if isinstance(value, Mapping) and value:
            first, rest = "", list(_lines(value))
        elif isinstance(value, list) and value:
            first, rest = "", [line for item in value for line in _item(item)]
        else:
            first, *rest = _scalar(value)
        yield f"{key}: {first}".rstrip()
        yield from (line and " " * step + line for line in rest)


def _item(value: Any) -> list[str]:
    first, *rest = _lines(value, step=2) if isinstance(value, Mapping) and value else _scalar(value)
    return [f"- {first}", *(line and f"  {line}" for line in rest)]


def _scalar(value: Any) -> list[str]:
    if not isinstance(value, str) or _NO_TEXT.fullmatch(value):
        return [json.dumps(value)]
    written = yaml.safe_dump([value], default_style="|" if "\n" in value else None, allow_unicode=True, width=2**20)
    return [line[2:] for line in written.splitlines() if line != "..."]


PLAIN = Schematic.of()
