"""Mistakes in the inventory, gathered into one report."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from difflib import get_close_matches

from ...module_utils.errors import KilnError

_HOSTS_SHOWN = 5


class Problems:
    def __init__(self) -> None:
        # Hosts by mistake: one slip in group_vars is one line, however many hosts inherit it.
        self._errors: dict[tuple[str, str], list[str]] = defaultdict(list)
        self._warnings: dict[tuple[str, str], list[str]] = defaultdict(list)

    def add(self, host: str, variable: str, message: str) -> None:
        """Record a mistake. The message says what is wrong, then how to fix it."""
        self._errors[variable, message].append(host)

    def warn(self, host: str, variable: str, message: str) -> None:
        self._warnings[variable, message].append(host)

    def absorb(self, other: Problems) -> None:
        for ours, theirs in ((self._errors, other._errors), (self._warnings, other._warnings)):
            for mistake, hosts in theirs.items():
                ours[mistake] += hosts

    @property
    def errors(self) -> list[str]:
        return _lines(self._errors)

    @property
    def warnings(self) -> list[str]:
        return _lines(self._warnings)

    def raise_any(self) -> None:
        if lines := self.errors:
            count = "1 problem" if len(lines) == 1 else f"{len(lines)} problems"
            raise KilnError("\n".join([f"Kiln stopped at {count}:", *(f"- {line}" for line in lines)]))


def suggest(word: str, known: Iterable[str]) -> str:
    """The advice for a name that is not among `known`."""
    choices = list(known)
    if likely := get_close_matches(word, choices, n=1):
        return f"did you mean {likely[0]}?"
    return f"use one of {', '.join(choices)}" if choices else "none is defined"


def name_some(names: Iterable[str]) -> str:
    listed = list(dict.fromkeys(names))
    more = len(listed) - _HOSTS_SHOWN
    return ", ".join(listed[:_HOSTS_SHOWN]) + (f" and {more} more" if more > 0 else "")


def _lines(found: dict[tuple[str, str], list[str]]) -> list[str]:
    return [f"{name_some(hosts)}: {variable}: {message}" for (variable, message), hosts in found.items()]
