"""Reads one host's variables into parsed settings."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache, reduce
from typing import Any

from ansible.errors import AnsibleError

from ...module_utils.errors import KilnError
from ...module_utils.serialise import merge
from ..inventory.problems import Problems
from ..inventory.values import Origin
from ..inventory.variable import Variable
from ..output import plain

LAYER = "__"


class HostReader:
    def __init__(self, name: str, variables: Mapping[str, Any], origin: Origin, problems: Problems) -> None:
        self.name = name
        self.broken = False  # Some value could not be read, so checks that build on the values would only add noise.
        self._variables = variables
        self._origin = origin
        self._problems = problems
        self.layers: dict[str, list[str]] = defaultdict(list)
        for key in sorted(map(str, variables)):
            self.layers[key.partition(LAYER)[0]].append(key)

    def given(self, variables: Iterable[Variable]) -> dict[str, Any]:
        """The variables that the host sets, with `NAME__anything` merged into `NAME`."""
        found = {variable.name: self._merged(variable) for variable in variables if variable.name in self.layers}
        return {name: value for name, value in found.items() if value is not None}

    def raw(self, *names: str) -> Any:
        """The first of these variables that is set, templated but not parsed."""
        name = next((name for name in names if name in self.layers.get(name.partition(LAYER)[0], ())), None)
        try:
            return None if name is None else plain(self._variables[name])
        except AnsibleError as error:
            cause = str(error).partition("\n")[0].rstrip(".")
            self.reject(str(name), f"cannot be evaluated ({cause}); define what it uses, or tag literal braces !unsafe")
            return None

    def reject(self, variable: str, message: str) -> None:
        self.broken = True
        self._problems.add(self.name, variable, message)

    def _merged(self, variable: Variable) -> Any:
        layers = []
        for key in self.layers[variable.name]:
            if key != variable.name and not variable.layered:
                self.reject(key, f"{variable.name} is a single value, so nothing can be added to it; set it directly")
            elif (value := self.raw(key)) is not None and not (isinstance(value, str) and not value.strip()):
                try:
                    layers.append(variable.parse(value, replace(self._origin, variable=key)))
                except KilnError as error:
                    self.reject(key, str(error))
        return reduce(merge, layers) if layers else None


def defaults(variables: Iterable[Variable]) -> dict[str, Any]:
    return {variable.name: _default(variable) for variable in variables}


@cache
def _default(variable: Variable) -> Any:
    return None if variable.default is None else variable.parse(variable.default, Origin(variable.name))
