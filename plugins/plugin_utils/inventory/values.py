"""Parsers that turn a value as people write it into the one form that Kiln works with.

A parser takes the value and its `Origin`, and raises KilnError saying what is wrong and how to fix it.
"""

from __future__ import annotations

import ipaddress
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

from ...module_utils.errors import KilnError
from ...module_utils.sizes import MIB, format_size, parse_size, round_up
from .problems import suggest

T = TypeVar("T")


@dataclass(frozen=True)
class Origin:
    """Where a value came from."""

    variable: str
    folders: tuple[Path, ...] = ()  # Where relative paths are looked up, in order.
    render: Callable[[str], str] = str  # Renders a template with the host's variables.


Parser = Callable[[Any, Origin], T]

_LABEL = r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"
_TRUTH = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


def text(value: Any, origin: Origin) -> str:
    # The value stays out of the message: it may be a secret.
    if isinstance(value, bool):
        raise KilnError("was read as a boolean, but must be text; put it in quotes")
    if isinstance(value, list | Mapping):
        raise KilnError(f"is a {'list' if isinstance(value, list) else 'map'}; give a single value")
    return str(value).strip()


def boolean(value: Any, origin: Origin) -> bool:
    try:
        return _TRUTH[str(value).strip().lower()]
    except KeyError:
        raise KilnError(f"{value!r} is not a boolean; use true or false") from None


def integer(low: int, high: int) -> Parser[int]:
    def parse(value: Any, origin: Origin) -> int:
        match = re.fullmatch(r"(\d+)(\.0+)?", str(value).strip())
        if not match or not low <= int(match[1]) <= high:
            raise KilnError(f"{value!r} does not fit; use a whole number from {low} to {high}")
        return int(match[1])

    return parse


def size(bare_unit: int, low: int, high: int) -> Parser[int]:
    def parse(value: Any, origin: Origin) -> int:
        parsed = parse_size(value, bare_unit)
        if low <= parsed <= high:
            return round_up(parsed, MIB)
        fix = f"use {format_size(low)} to {format_size(high)}"
        if str(value).strip().isdigit():
            likely = f"{str(value).strip()}{'G' if parsed < low else 'M'}"
            fix = f"a bare number counts in {format_size(bare_unit)[1:]}iB; write {likely} if you meant that, and {fix}"
        raise KilnError(f"{value} is {format_size(parsed)}, which is too {'small' if parsed < low else 'large'}; {fix}")

    return parse


def choice(*choices: str) -> Parser[str]:
    def parse(value: Any, origin: Origin) -> str:
        word = str(value).strip().lower()
        if word not in choices:
            raise KilnError(f"{value!r} is not a choice; {suggest(word, choices)}")
        return word

    return parse


def matching(pattern: str, expected: str, *, lower: bool = False) -> Parser[str]:
    def parse(value: Any, origin: Origin) -> str:
        word = text(value, origin).lower() if lower else text(value, origin)
        if not re.fullmatch(pattern, word):
            raise KilnError(f"{word!r} is not {expected}")
        return word

    return parse


hostname = matching(
    rf"(?=.{{1,253}}$){_LABEL}(\.{_LABEL})*",
    "a hostname; use letters, digits and hyphens, at most 63 between dots",
    lower=True,
)
identifier = matching(
    r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}", "a usable name; use up to 63 letters, digits, '-', '_' or '.'"
)


def location(value: Any, origin: Origin) -> str:
    """A host, with or without a URL's other parts."""
    word = text(value, origin)
    try:
        with suppress(ValueError):
            ipaddress.ip_address(word)
            return word
        parts = urlsplit(word if "://" in word else f"//{word}")
        if parts.hostname and parts.port != 0:
            return word
    except ValueError:
        pass
    raise KilnError("has no valid host or port; write it like https://example.org:6443")


def address(value: Any, origin: Origin) -> str:
    try:
        return str(ipaddress.ip_address(text(value, origin)))
    except ValueError:
        raise KilnError(f"{value!r} is not an IP address; write it like 192.168.150.11") from None


def network(family: int) -> Parser[str]:
    example = "192.168.150.0/24" if family == 4 else "fd00:150::/64"

    def parse(value: Any, origin: Origin) -> str:
        try:
            parsed = ipaddress.ip_interface(text(value, origin))
        except ValueError:
            parsed = None
        if parsed is None or parsed.version != family or parsed.network.num_addresses < 4:
            raise KilnError(f"{value!r} is not an IPv{family} network; write it like {example}")
        if parsed.ip != parsed.network.network_address:
            raise KilnError(f"{value} is an address, not a network; did you mean {parsed.network}?")
        return str(parsed.network)

    return parse


def interface_address(family: int | None, *words: str) -> Parser[str]:
    """An address with or without its prefix, or one of `words`. Without a family, either will do."""
    example = "fd00:150::11/64" if family == 6 else "192.168.150.11/24"
    advice = f"an {f'IPv{family}' if family else 'IP'} address; write it like {example}"

    def parse(value: Any, origin: Origin) -> str:
        word = text(value, origin).lower()
        if word in words:
            return word
        try:
            parsed = ipaddress.ip_interface(word)
        except ValueError:
            parsed = None
        if parsed is None or family not in (None, parsed.version) or "%" in word:
            raise KilnError(f"{value!r} is not {', or '.join([advice, *words])}")
        return str(parsed if "/" in word else parsed.ip)

    return parse


def mac(value: Any, origin: Origin) -> str:
    if isinstance(value, int):
        raise KilnError(f"YAML read the unquoted MAC address as the number {value}; put it in quotes")
    digits = re.sub(r"[:.-]", "", text(value, origin).lower())
    if not re.fullmatch(r"[0-9a-f]{12}", digits):
        raise KilnError(f"{value!r} is not a MAC address; write it like '52:54:00:12:34:56'")
    if int(digits[:2], 16) & 1:
        raise KilnError(f"{value} is a multicast address; make the first byte even, such as 52")
    return ":".join(digits[start : start + 2] for start in range(0, 12, 2))


def version(value: Any, origin: Origin) -> str:
    """A full version such as `v1.34.1` or `v1.34.1+k3s1`, always with its `v`."""
    if isinstance(value, float):
        raise KilnError(
            f"YAML read this as the number {value}, as it reads 1.30 as 1.3; write all three parts: v1.30.2"
        )
    match = re.fullmatch(r"v?(\d+\.\d+\.\d+([-+][0-9a-z.+-]+)?)", text(value, origin).lower())
    if not match:
        raise KilnError(f"{value!r} is not a full version; write all three parts, such as v1.34.1")
    return f"v{match[1]}"


def path(value: Any, origin: Origin) -> Path:
    """A path on the controller, which need not exist."""
    given = Path(os.path.expanduser(text(value, origin)))
    if "\0" in str(given) or any(len(part.encode()) > 255 for part in given.parts) or len(str(given)) > 1024:
        raise KilnError("is no possible path; give a file's name, and decode what is in base64")
    candidates = [folder / given for folder in origin.folders] or [given.absolute()]
    return next((candidate for candidate in candidates if candidate.exists()), candidates[0])


def existing_file(value: Any, origin: Origin) -> Path:
    found = path(value, origin)
    if not found.is_file():
        raise KilnError(f"there is no file {found}; give an absolute path, or one relative to the inventory")
    return found


def data(value: Any, origin: Origin) -> dict[str, Any]:
    """A map that is passed through as it is."""
    if not isinstance(value, Mapping):
        raise KilnError("must be a map; write it as `key: value` lines")
    return {str(key): item for key, item in value.items()}


def list_of(item: Parser[T]) -> Parser[tuple[T, ...]]:
    """A list, a single value, or a comma-separated string."""

    def parse(value: Any, origin: Origin) -> tuple[T, ...]:
        if isinstance(value, str):
            value = [part for part in value.split(",") if part.strip()]
        return tuple(item(entry, origin) for entry in (value if isinstance(value, list) else [value]))

    return parse


def map_of(item: Parser[T], key: Parser[str] = identifier) -> Parser[dict[str, T]]:
    def parse(value: Any, origin: Origin) -> dict[str, T]:
        return {key(name, origin): _within(name, item, entry, origin) for name, entry in data(value, origin).items()}

    return parse


def options(**fields: Parser[Any]) -> Parser[dict[str, Any]]:
    """A map with known keys. Only the keys that are given come back, so that layers can be merged."""

    def parse(value: Any, origin: Origin) -> dict[str, Any]:
        parsed, mistakes = {}, []
        for name, entry in data({} if value is None else value, origin).items():
            try:
                if name not in fields:
                    raise KilnError(f"{name} is not an option; {suggest(name, fields)}")
                if entry is not None:
                    parsed[name] = _within(name, fields[name], entry, origin)
            except KilnError as error:
                mistakes.append(str(error))
        if mistakes:
            raise KilnError(" Also, ".join(mistakes))
        return parsed

    return parse


def _within(name: str, parser: Parser[T], value: Any, origin: Origin) -> T:
    try:
        return parser(value, replace(origin, variable=f"{origin.variable}.{name}"))
    except KilnError as error:
        raise KilnError(f"{name}: {error}") from None
