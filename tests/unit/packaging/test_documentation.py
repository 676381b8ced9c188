"""What ansible-doc shows is what the plugins take."""

import importlib
import json
from unittest import mock

import pytest
import yaml
from ansible.module_utils.basic import AnsibleModule
from ansible.plugins.action import ActionBase
from sandbox.commands import run

from tests.lab.project import PROGRAMS, REPOSITORY

PLUGINS = "ansible_collections.kiln.cluster.plugins"


def names(folder):
    return sorted(path.stem for path in (REPOSITORY / "plugins" / folder).glob("*.py"))


def ansible_doc(kind, plugins, *options):
    plugins = [f"kiln.cluster.{name}" for name in plugins]
    return run(PROGRAMS / "ansible-doc", f"--type={kind}", *options, *plugins, cwd=REPOSITORY, input="")


@pytest.fixture(scope="module")
def documentation():
    return json.loads(ansible_doc("module", names("modules"), "--json"))


class Validating(BaseException):
    """Stops a plugin once it has shown its arguments."""


def arguments_of(name):
    """The keywords with which a module, or the action plugin that stands for it, validates its arguments."""
    if module := getattr(importlib.import_module(f"{PLUGINS}.modules.{name}"), "MODULE", None):
        main = module.main
        validator = mock.patch.object(AnsibleModule, "__init__", side_effect=Validating)
    else:
        action = importlib.import_module(f"{PLUGINS}.action.{name}").ActionModule
        main = action(*(mock.MagicMock() for _ in range(5))).run
        validator = mock.patch.object(ActionBase, "validate_argument_spec", side_effect=Validating)
    with validator as called, mock.patch.object(ActionBase, "run"), pytest.raises(Validating):
        main()
    return dict(zip(["argument_spec"], called.call_args.args, strict=False)) | called.call_args.kwargs


def contract(options, nested, prefix=""):
    """What both forms say, as {dotted name: attributes}."""
    flat = {}
    for name, option in options.items():
        flat[prefix + name] = {
            "type": option.get("type", "str"),
            "elements": option.get("elements"),
            "required": option.get("required", False),
            "default": option.get("default"),
            "choices": sorted(option.get("choices", ())),
            "aliases": sorted(option.get("aliases", ())),
        }
        flat |= contract(option.get(nested, {}), nested, f"{prefix}{name}.")
    return flat


@pytest.mark.parametrize("name", names("modules"))
def test_a_modules_documentation_matches_its_arguments(name, documentation):
    page, arguments = documentation[f"kiln.cluster.{name}"], arguments_of(name)
    assert contract(page["doc"].get("options") or {}, "suboptions") == contract(arguments["argument_spec"], "options")
    assert page["examples"].strip()
    if "supports_check_mode" in arguments:
        assert arguments["supports_check_mode"] == (page["doc"]["attributes"]["check_mode"]["support"] != "none")


@pytest.mark.parametrize(
    ("kind", "plugins"),
    [
        ("module", sorted({*names("modules"), *names("action")})),
        ("lookup", names("lookup")),
        ("callback", names("callback")),
        ("inventory", names("inventory")),
        ("role", sorted(path.name for path in (REPOSITORY / "roles").iterdir())),
    ],
)
def test_ansible_doc_renders_every_plugin(kind, plugins):
    text = ansible_doc(kind, plugins)
    assert [name for name in plugins if f"kiln.cluster.{name}" not in text] == []


@pytest.mark.parametrize(("group", "option"), [("libvirt", "uri"), ("proxmox", "api_url")])
def test_an_action_group_is_the_modules_that_take_its_connection(group, option, documentation):
    members = yaml.safe_load((REPOSITORY / "meta/runtime.yml").read_text())["action_groups"][group]
    takers = {name for name, page in documentation.items() if option in (page["doc"].get("options") or ())}
    assert {f"kiln.cluster.{name}" for name in members} == takers
