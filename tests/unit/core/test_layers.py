"""Dependencies point one way."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest

PLUGINS = Path(__file__).parents[3] / "plugins"
PACKAGE = "ansible_collections.kiln.cluster.plugins"
HYPERVISORS = {"libvirt", "proxmox"}
DISTRIBUTIONS = {"k3s", "talos"}
KUBERNETES = {"kubernetes", "operations", "distributions", *DISTRIBUTIONS}
# Each may import only those before it.
LAYERS = [
    *("output", "inventory", "state", "firstboot", "model", "providers", "hypervisors", "resolving", "nodes"),
    *("kubernetes", "addons", "planning", "operations", "distributions", "reporting", "adoption", "engine"),
]
# They import by a name that is known only at run time.
LOADERS = {"plugin_utils/providers/registry.py", "plugin_utils/engine/call.py"}
COMPUTED = ["computed"]


def imports(file, source):
    """The parts of the path, below plugins/, of each thing that the source imports from the collection."""
    package = ".".join([PACKAGE, *Path(file).parent.parts])
    for node in ast.walk(ast.parse(source)):
        names = []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            origin = resolve_name("." * node.level + (node.module or ""), package)
            names = [f"{origin}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.alias | ast.Attribute | ast.Name):
            word = getattr(node, "name", None) or getattr(node, "attr", None) or getattr(node, "id", None)
            if word in ("import_module", "__import__") and file not in LOADERS:
                yield COMPUTED
        yield from (name.split(".")[4:] for name in names if name.startswith(f"{PACKAGE}."))


def forbidden(place):
    if place & HYPERVISORS:
        return KUBERNETES | (HYPERVISORS - place)
    if place & DISTRIBUTIONS:
        return HYPERVISORS | (DISTRIBUTIONS - place)
    return HYPERVISORS | DISTRIBUTIONS


def offences(file, source):
    own = Path(file).with_suffix("").parts

    def offends(target):
        if target == COMPUTED or set(target) & forbidden(set(own)):
            return True
        if target[0] == "module_utils":
            return False
        if own[0] != "plugin_utils" or target[0] != "plugin_utils":
            return True
        return target[1] not in LAYERS[: LAYERS.index(own[1]) + 1]

    return [".".join(target) for target in imports(file, source) if offends(target)]


def sources(*folders):
    return {str(f.relative_to(PLUGINS)): f.read_text() for folder in folders for f in (PLUGINS / folder).rglob("*.py")}


@pytest.mark.parametrize("layer", ["module_utils", "plugin_utils"])
def test_subjects_know_nothing_of_each_other_and_the_core_nothing_of_them(layer):
    files = sources(layer)
    assert sum(len(list(imports(*each))) for each in files.items()) > 100
    assert {file: found for file in files if (found := offences(file, files[file]))} == {}


def test_what_ships_to_hosts_needs_nothing_of_the_controller():
    files = sources("module_utils", "modules")
    assert [file for file in files if any("plugin_utils" in target for target in imports(file, files[file]))] == []
    for source in files.values():
        ast.parse(source, feature_version=(3, 9))


@pytest.mark.parametrize("target", ["hypervisors.libvirt", "engine.store"])
@pytest.mark.parametrize(
    "form",
    [
        "from ..{0}.{1} import name",
        "from ..{0} import {1}",
        "from ..{0} import {1} as other",
        "from ..{0}.{1} import *",
        "from {2}.{0}.{1} import name",
        "from {2}.{0} import {1}",
        "import {2}.{0}.{1}",
        "import os, {2}.{0}.{1} as other",
        "def late():\n    from ..{0}.{1} import name",
        "if TYPE_CHECKING:\n    from ..{0}.{1} import name",
        "importlib.import_module('..{0}.{1}', __package__)",
        "from importlib import import_module as load",
        "__import__('{2}.{0}.{1}')",
    ],
)
def test_every_form_of_import_is_seen(form, target):
    assert offences("plugin_utils/planning/new.py", form.format(*target.split("."), f"{PACKAGE}.plugin_utils"))


@pytest.mark.parametrize("source", ["from .. import engine", "from ... import action", "from .. import *"])
def test_so_is_a_whole_package(source):
    assert offences("plugin_utils/planning/new.py", source)


def test_an_import_that_points_down_is_no_offence():
    assert offences("plugin_utils/planning/new.py", "from ..model import run\nfrom . import roster") == []


def test_only_ansibles_public_modules_are_used():
    hidden = ("ansible.module_utils.testing", "ansible._internal", "ansible.module_utils._")
    assert [file for file, source in sources(".").items() if any(name in source for name in hidden)] == []
