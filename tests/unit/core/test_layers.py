"""Dependencies point one way."""

import ast
from pathlib import Path

import pytest

PLUGINS = Path(__file__).parents[3] / "plugins"
HYPERVISORS = {"libvirt", "proxmox"}
DISTRIBUTIONS = {"k3s", "talos"}
KUBERNETES = {"kubernetes", "operations", "distributions", *DISTRIBUTIONS}


def imports(file):
    """The parts of the path, below plugins/, of each module that the file imports from the collection."""
    for statement in ast.walk(ast.parse(file.read_text())):
        if isinstance(statement, ast.ImportFrom) and statement.level:
            package = file.relative_to(PLUGINS).parts[: -statement.level]
            yield {*package, *(statement.module or "").split(".")}


def forbidden(place):
    if place & HYPERVISORS:
        return KUBERNETES | (HYPERVISORS - place)
    if place & DISTRIBUTIONS:
        return HYPERVISORS | (DISTRIBUTIONS - place)
    return HYPERVISORS | DISTRIBUTIONS


@pytest.mark.parametrize("layer", ["module_utils", "plugin_utils"])
def test_subjects_know_nothing_of_each_other_and_the_core_nothing_of_them(layer):
    files = sorted((PLUGINS / layer).rglob("*.py"))
    offences = [
        (str(file.relative_to(PLUGINS)), target & forbidden(set(file.relative_to(PLUGINS).parts)))
        for file in files
        for target in imports(file)
    ]
    assert len(offences) > 100
    assert [offence for offence in offences if offence[1]] == []


def test_what_ships_to_hosts_needs_nothing_of_the_controller():
    files = [*(PLUGINS / "module_utils").rglob("*.py"), *(PLUGINS / "modules").glob("*.py")]
    assert [file.name for file in files if any("plugin_utils" in target for target in imports(file))] == []
    for file in files:
        ast.parse(file.read_text(), feature_version=(3, 9))
