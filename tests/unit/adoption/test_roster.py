"""Which unmarked VM is which node, and what is said of machines that are no VMs."""

from dataclasses import replace

import pytest
from ansible_collections.kiln.cluster.plugins.module_utils.errors import KilnError
from ansible_collections.kiln.cluster.plugins.module_utils.marks import Mark
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.k3s.bare import own_addresses
from ansible_collections.kiln.cluster.plugins.plugin_utils.hypervisors.libvirt.observed import Observed
from ansible_collections.kiln.cluster.plugins.plugin_utils.inventory.problems import Problems
from ansible_collections.kiln.cluster.plugins.plugin_utils.model.run import Run
from ansible_collections.kiln.cluster.plugins.plugin_utils.model.survey import OtherVm, Survey
from ansible_collections.kiln.cluster.plugins.plugin_utils.planning.bare import Sightings, read_bare
from ansible_collections.kiln.cluster.plugins.plugin_utils.planning.guards import check_orders, check_roster
from ansible_collections.kiln.cluster.plugins.plugin_utils.planning.orders import order_for
from ansible_collections.kiln.cluster.plugins.plugin_utils.planning.planner import plan_machines
from ansible_collections.kiln.cluster.plugins.plugin_utils.planning.roster import take_roster
from ansible_collections.kiln.cluster.plugins.plugin_utils.providers.backend import Intent
from ansible_collections.kiln.cluster.plugins.plugin_utils.providers.bare import Sighting

from tests.unit.core.support import resolved
from tests.unit.k3s.runs import SECRETS

MACS = [f"52:54:00:00:00:0{number}" for number in range(3)]
K3S = {"cluster_distribution": "k3s"}
PI = {"vm_hypervisor": "none", "ansible_host": "pi.test"}
SEEN = Sighting("id", "aarch64", ("192.168.150.7", "10.0.0.7"))


def roster(folder, groups, variables=None, *, others=(), seen=None, errors=None):
    inventory, problems = resolved(groups, variables)
    problems.raise_any()
    run = Run(inventory, "site", frozenset(inventory.nodes), False, False, folder, known_secrets=SECRETS)
    run.surveys, run.prepared = {"local": Survey(others=tuple(others), detail=Observed())}, True
    run.keep(Sightings(seen or {}, errors or {}))
    read_bare(run, SECRETS.id)
    take_roster(run, problems)
    return run, problems


def vm(**fields):
    return replace(OtherVm("web", "1", True, "local", nics=[{"mac": mac} for mac in MACS]), **fields)


def test_nics_are_matched_by_mac_and_else_in_order(tmp_path):
    web = {"vm_nics": {"san": {"bridge": "br1", "mac": MACS[0]}}}
    run, _ = roster(tmp_path, {"vms": {"web": web}}, others=[vm(addresses={MACS[1]: ["fe80::1", "192.168.150.9"]})])
    machine = run.machines["web"]
    assert [(nic.name, nic.mac) for nic in machine.spec.nics] == [("primary", MACS[1]), ("san", MACS[0])]
    assert (machine.address, machine.changes) == ("192.168.150.9", [])


def test_an_address_that_the_vm_does_not_have_shows_as_a_rebuild(tmp_path):
    found = vm(nics=[{"mac": MACS[0], "ip": "192.168.150.8/24"}])
    run, _ = roster(tmp_path, {"vms": {"web": {"vm_ip": "192.168.150.5"}}}, others=[found])
    assert list(map(str, run.machines["web"].changes)) == [
        "vm_ip: 192.168.150.8/24 -> 192.168.150.5/24 (needs a rebuild)"
    ]
    assert run.machines["web"].address == "192.168.150.8"


@pytest.mark.parametrize(
    ("others", "words"), [([vm(), vm(id="2")], "several VMs"), ([vm(refusal="it is a template")], "is a template")]
)
def test_namesakes_and_templates_are_refused(tmp_path, others, words):
    (error,) = roster(tmp_path, {"vms": {"web": {}}}, others=others)[1].errors
    assert error.startswith("web: vm_name: ") and words in error


def test_only_an_adopted_vms_mark_has_the_new_format(tmp_path):
    run, _ = roster(tmp_path, {"vms": {"web": {}, "new": {}}}, others=[vm()])
    for name, intent, version in (("web", Intent.ADOPT, 2), ("new", Intent.CONVERGE, 1)):
        provenance = order_for(run, run.machines[name], intent).provenance
        text = Mark(SECRETS.id, "1", provenance.to_details()).dumps()
        assert f'"format":{version}' in text and provenance.from_details(Mark.loads(text).details) == provenance


def test_a_member_with_ansible_host_and_no_address_gets_a_warning(tmp_path):
    hosts = {"a": {"ansible_host": "10.0.0.9"}, "b": {"ansible_host": "10.0.0.8", "vm_ip": "192.168.150.8"}, "c": {}}
    run, _ = roster(tmp_path, {"control_plane": hosts}, K3S)
    problems = Problems()
    check_orders(run, [order_for(run, machine, Intent.CONVERGE) for machine in run.members], {}, problems)
    (warning,) = problems.warnings
    assert warning.startswith("a: ansible_host: ") and "vm_hypervisor: none" in warning


def test_a_machine_has_its_own_architecture_and_keeps_the_address_that_it_joined_with(tmp_path):
    run, _ = roster(tmp_path, {"control_plane": {"pi": PI}}, K3S, seen={"pi": SEEN})
    assert (run.machines["pi"].arch, run.machines["pi"].address) == ("aarch64", "192.168.150.7")
    mark = plan_machines(run, Intent.RECORD, (), Problems()).chores
    assert mark == {}  # Only `converge` marks a new one.
    details = order_for(run, run.machines["pi"], Intent.CONVERGE).provenance.to_details()
    marked = replace(SEEN, mark=Mark(SECRETS.id, "id", details).dumps(), addresses=SEEN.addresses[::-1], occupant="k3s")

    run, problems = roster(tmp_path, {"control_plane": {"pi": PI}}, K3S, seen={"pi": marked})
    assert problems.errors == [] and run.machines["pi"].exists and run.machines["pi"].address == "192.168.150.7"
    # A copy of its disk, in another machine.
    run, problems = roster(tmp_path, {"control_plane": {"pi": PI}}, K3S, seen={"pi": replace(marked, subject="copy")})
    assert not run.machines["pi"].exists and "no mark of Kiln's" in problems.errors[0]


@pytest.mark.parametrize(
    ("variables", "seen", "words"),
    [
        ({}, replace(SEEN, mark=Mark("f" * 12, "id", {"cluster": "prod"}).dumps()), "belongs to the cluster prod"),
        ({"vm_ip": "192.168.150.8"}, SEEN, "vm_ip: the machine has 192.168.150.7, 10.0.0.7"),
        ({}, replace(SEEN, addresses=("10.0.0.7",)), "cannot reach vm behind NAT"),
    ],
)
def test_a_machine_that_cannot_join_is_refused(tmp_path, variables, seen, words):
    groups = {"control_plane": {"vm": {"vm_ip": "192.168.150.5"}}, "workers": {"pi": PI | variables}}
    run, problems = roster(tmp_path, groups, K3S, seen={"pi": seen})
    check_roster(run, problems)
    (error,) = problems.errors
    assert error.startswith("pi: ") and words in error


def test_two_names_for_one_machine_are_refused(tmp_path):
    _, problems = roster(tmp_path, {"control_plane": {"a": PI, "b": PI}}, K3S, seen={"a": SEEN, "b": SEEN})
    assert "a: ansible_host: leads to the same machine as that of b; correct either" in problems.errors


def test_no_secrets_are_made_while_a_machine_is_silent(tmp_path):
    run, _ = roster(tmp_path, {"control_plane": {"pi": PI}}, K3S, errors={"pi": "timed out"})
    run.secrets_are_new = True
    with pytest.raises(KilnError, match="every machine to answer"):
        plan_machines(run, Intent.CONVERGE, (), Problems())


@pytest.mark.parametrize(
    ("group", "variables", "line"),
    [
        ("vms", {}, "pi: vm_hypervisor: a machine that is no VM can only join Kubernetes"),
        ("workers", {"vm_state": "stopped"}, "pi: vm_state: Kiln has no power switch"),
        ("workers", {"vm_memory": "8G"}, "pi: vm_memory: has no effect, as the machine has vm_hypervisor: none"),
    ],
)
def test_what_a_machine_cannot_be_is_named(group, variables, line):
    _, problems = resolved({"control_plane": {"vm": {"vm_ip": "192.168.150.5"}}, group: {"pi": PI | variables}}, K3S)
    (said,) = problems.errors + problems.warnings
    assert said.startswith(line)


def test_behind_a_nat_a_machine_is_known_by_the_address_of_its_default_route():
    listing = "2: docker0 inet 172.17.0.1/16 scope global 3: eth0 inet6 fd00::7/64 x 3: eth0 inet 10.0.0.7/24 brd x"
    route = "default via 10.0.0.1 dev eth0 proto dhcp"
    assert own_addresses(listing, route, "203.0.113.9") == ("10.0.0.7", "fd00::7", "172.17.0.1")
    assert own_addresses(listing, route, "172.17.0.1")[0] == "172.17.0.1"
