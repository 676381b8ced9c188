"""Any inventory is refused with a host and a variable, or planned; and every variable has an effect or a message."""

import re
import socket
from dataclasses import dataclass, field

import pytest
from ansible.module_utils.common.arg_spec import ArgumentSpecValidator
from ansible_collections.kiln.cluster.plugins.module_utils.errors import KilnError
from ansible_collections.kiln.cluster.plugins.module_utils.proxmox.api import CONNECTION_OPTIONS, Api
from ansible_collections.kiln.cluster.plugins.module_utils.proxmox.directory import Directory
from ansible_collections.kiln.cluster.plugins.module_utils.proxmox.survey import survey
from ansible_collections.kiln.cluster.plugins.modules.proxmox_info import OPTIONS
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.talos import bundle
from ansible_collections.kiln.cluster.plugins.plugin_utils.hypervisors.libvirt.observed import Observed
from ansible_collections.kiln.cluster.plugins.plugin_utils.hypervisors.proxmox.view import View
from ansible_collections.kiln.cluster.plugins.plugin_utils.inventory.problems import Problems
from ansible_collections.kiln.cluster.plugins.plugin_utils.model.run import Run
from ansible_collections.kiln.cluster.plugins.plugin_utils.model.survey import Survey
from ansible_collections.kiln.cluster.plugins.plugin_utils.planning.planner import plan_machines
from ansible_collections.kiln.cluster.plugins.plugin_utils.providers.backend import Intent
from ansible_collections.kiln.cluster.plugins.plugin_utils.reporting.render import render
from ansible_collections.kiln.cluster.plugins.plugin_utils.resolving.resolve import Source, all_variables, resolve
from ansible_collections.kiln.cluster.plugins.plugin_utils.state.secrets import Secrets
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.standins.kubernetes.process import program
from tests.standins.proxmox import Proxmox
from tests.unit.core.samples import LATER, SAMPLES

GROUPS = {"control_plane": ["cp"], "workers": ["w"], "vms": ["web"]}
HOSTS = ["hv", "cp", "w", "web"]
NAMES = sorted(variable.name for variable in all_variables())
BASES = {
    "libvirt": {"vm_network": "lab", "libvirt_networks": {"lab": {"cidr": "10.5.0.0/24"}}},
    "proxmox": {"proxmox_api_token": "a@pve!b=00000000-0000-0000-0000-000000000000", "proxmox_node": "pve1"},
}
SUBJECTS = {"lab", "all", *HOSTS}


@dataclass
class Outcome:
    errors: list
    warnings: list
    plan: object = None
    files: dict = field(default_factory=dict)


@pytest.fixture(scope="module")
def attempt(tmp_path_factory):
    """Takes an inventory as far as `site.yml --check` and `render` would, on an empty hypervisor."""
    folder = tmp_path_factory.mktemp("properties")
    with Proxmox(tmp_path_factory.mktemp("pve")) as pve:
        access = {"api_url": pve.url, "api_token": str(pve.token), "ca_file": str(pve.ca_file)}
        wanted = access | {"node": "pve1", "tag": "kiln-lab", "storages": ["local"]}
        options = ArgumentSpecValidator(CONNECTION_OPTIONS | OPTIONS).validate(wanted).validated_parameters
        details = {"libvirt": Observed(), "proxmox": View("pve1", survey(Directory(Api(options)), options))}

    def attempt(kind, distribution, changes):
        """`changes` has variables by host, or for `all`."""
        base = {"cluster_name": "lab", "cluster_distribution": distribution, **BASES[kind]}
        base |= {"talos_binary": program("talosctl")} if distribution == "talos" else {}
        own = {"cp": {"vm_ip": "10.5.0.11/24", "vm_gateway": "10.5.0.1"}}

        def variables_of(host):
            return base | own.get(host, {}) | changes.get("all", {}) | changes.get(host, {})

        problems = Problems()
        source = Source({"all": HOSTS, f"{kind}_hosts": ["hv"], **GROUPS}, variables_of, folder, lambda _, text: text)
        inventory = resolve(source, problems)
        if problems.errors:
            return Outcome(problems.errors, problems.warnings)
        secrets = Secrets(inventory.cluster.name, "1" * 12, "1" * 64)
        run = Run(inventory, "site", frozenset(HOSTS), False, True, folder, known_secrets=secrets)
        run.surveys = {"hv": Survey(free_memory=2**40, detail=details[kind])}
        try:
            plan = plan_machines(run, Intent.CONVERGE, (), problems)
            files = render(run, [], problems)
        except KilnError as error:
            return Outcome(problems.errors or [str(error)], problems.warnings)
        return Outcome(problems.errors, problems.warnings + run.notes, repr(plan), files)

    def refuse(*_):
        raise AssertionError("a preview of a new cluster has no reason to connect anywhere")

    generate, bundles = bundle.generate, {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(socket.socket, "connect", refuse)
        patch.setattr(socket, "getaddrinfo", refuse)
        patch.setattr(bundle, "generate", lambda *given: bundles.get(0) or bundles.setdefault(0, generate(*given)))
        yield attempt


def _keys(value):
    if isinstance(value, dict):
        return {*value, *_keys(list(value.values()))}
    return {key for item in value for key in _keys(item)} if isinstance(value, list) else set()


_WORDS = [
    "",
    " ",
    "none",
    "dhcp",
    "-1",
    "1e3",
    "a b",
    "é",
    "../x",
    "10.5.0.0/24",
    "10.5.0.255",
    "::",
    "[",
    "a: b",
    "http://[",
]
_SCALARS = st.one_of(
    st.none(), st.booleans(), st.integers(-2, 2**33), st.floats(), st.sampled_from(_WORDS), st.text(max_size=6)
)
_KEYS = st.sampled_from([*sorted(_keys(list(SAMPLES.values()))), 1, True, ""])
JUNK = st.recursive(
    _SCALARS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_KEYS, inner, max_size=2), max_leaves=4
)


def spoilt(value):
    """A good value with one part of it replaced, which gets further than mere junk."""
    if isinstance(value, dict) and value:
        return st.sampled_from(list(value)).flatmap(lambda key: spoilt(value[key]).map(lambda new: value | {key: new}))
    if isinstance(value, list) and value:
        return JUNK | spoilt(value[0]).map(lambda new: [new, *value[1:]])
    return JUNK


@st.composite
def changes(draw, distribution):
    drawn = {}
    foreign = tuple({"k3s_", "talos_"} - {f"{distribution}_"})
    # What these name is run, or connected to.
    names = [
        name
        for name in NAMES
        if not name.startswith(foreign) and name not in ("talos_binary", "talos_version", "cluster_distribution")
    ]
    # Those without samples get only junk, and must not crowd out the others.
    any_name = st.sampled_from([name for name in names if name in SAMPLES]) | st.sampled_from(names)
    for name in draw(st.lists(any_name, min_size=1, max_size=4, unique=True)):
        good = st.sampled_from(SAMPLES[name]) if name in SAMPLES else JUNK
        value = draw(st.one_of(good, good, good, good.flatmap(spoilt), JUNK))
        drawn.setdefault(draw(st.sampled_from(["all", *HOSTS])), {})[name] = value
    return drawn


@pytest.mark.parametrize("kind", BASES)
@pytest.mark.parametrize(
    ("distribution", "examples"),
    [
        pytest.param("none", 200, marks=pytest.mark.slow),
        ("k3s", 100),
        pytest.param("talos", 100, marks=pytest.mark.slow),
        pytest.param("k3s", 1000, marks=pytest.mark.slow),
    ],
)
def test_any_inventory_is_refused_with_a_host_and_a_variable_or_planned(attempt, kind, distribution, examples):
    planned = []

    @settings(
        derandomize=True, database=None, deadline=None, max_examples=examples, suppress_health_check=list(HealthCheck)
    )
    @given(changes(distribution))
    def holds(drawn):
        outcome = attempt(kind, distribution, drawn)
        planned.append(not outcome.errors)
        for error in outcome.errors:
            found = re.match(r"(?P<hosts>[\w, -]+): ", error)
            assert found and {*found["hosts"].split(", ")} <= SUBJECTS | {"other"}, error
            assert {*re.findall(r"\w+", error)} & {*NAMES, "control_plane"}, error

    holds()
    # About a fifth are, and each new variable draws another sample.
    assert sum(planned) > examples / 10


def test_every_variable_has_samples_or_acts_only_later():
    assert sorted([*SAMPLES, *LATER]) == NAMES, "add the new variable to samples.py"


@pytest.mark.parametrize("kind", BASES)
@pytest.mark.parametrize("distribution", ["k3s", pytest.param("talos", marks=pytest.mark.slow)])
def test_each_variable_changes_the_plan_a_rendered_file_or_the_messages(attempt, kind, distribution):
    plain = attempt(kind, distribution, {})
    assert plain.errors + plain.warnings == []
    silent = [
        (name, value)
        for name, values in SAMPLES.items()
        for value in values
        if attempt(kind, distribution, {"cp" if name.startswith(("vm_", "node_")) else "all": {name: value}}) == plain
    ]
    # Talos has no guest agent unless its schematic does.
    assert silent == ([("vm_guest_agent", False)] if distribution == "talos" else [])
