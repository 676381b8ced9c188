"""Who is taken, in which order, and what is refused."""

import pytest
from ansible_collections.kiln.cluster.plugins.module_utils.changes import Change, Kind
from ansible_collections.kiln.cluster.plugins.module_utils.errors import KilnError
from ansible_collections.kiln.cluster.plugins.plugin_utils.kubernetes.nodes import Node
from ansible_collections.kiln.cluster.plugins.plugin_utils.operations import schedule
from ansible_collections.kiln.cluster.plugins.plugin_utils.operations.quorum import Quorum
from ansible_collections.kiln.cluster.plugins.plugin_utils.operations.schedule import Turn, Verb
from ansible_collections.kiln.cluster.plugins.plugin_utils.operations.steps import NodeState, service_restarts

from tests.unit.k3s.runs import run_of

ABSENT = {"vm_state": "absent"}


def cordoned_for(operation):
    return Node({"metadata": {"annotations": {"kiln.cluster/operation": operation}}})


def states_of(run, wanted="v1.35.0", **running):
    versions = {name: running.get(name.replace("-", "_"), "v1.34.0") for name in run.machines}
    return {name: NodeState(versions={"version": now}, wanted={"version": wanted}) for name, now in versions.items()}


def titles(turns):
    return [f"{turn.verb} {' '.join(turn.names)}" for turn in turns]


@pytest.mark.parametrize(
    ("allowed", "expected"),
    [(False, []), (True, ["restart server-1 (config.yaml changed)", "restart agent-1 (its VM: memory)"])],
)
def test_restarts_wait_for_permission_and_spare_stopped_nodes(tmp_path, allowed, expected):
    run = run_of(tmp_path, agents=2, cluster_allow_restart=allowed, hosts={"agent-2": {"vm_state": "stopped"}})
    service_restarts(run).update(dict.fromkeys(run.machines, ("config.yaml changed",)))
    run.machines["agent-1"].changes.append(Change("memory", "2G", "4G", Kind.RESTART))
    assert list(map(str, schedule.site_turns(run, {}, ()))) == expected


def test_dead_servers_go_first_then_workers(tmp_path):
    run = run_of(tmp_path, servers=5, hosts=dict.fromkeys(("server-1", "server-4", "agent-1"), ABSENT))
    assert titles(schedule.site_turns(run, {}, {"server-4"})) == [
        "remove server-4",
        "remove agent-1",
        "remove server-1",
    ]


def test_a_node_outlives_its_vm_only_while_a_hypervisor_is_silent(tmp_path):
    run = run_of(tmp_path, hosts={"agent-1": ABSENT})
    run.machines["agent-1"].exists = False
    nodes = {"agent-1": Node({"metadata": {}})}
    assert schedule.site_turns(run, nodes, ()) == [Turn(Verb.REMOVE, ("agent-1",))]
    run.unobserved["other"] = "no route"
    assert schedule.site_turns(run, nodes, ()) == []


def test_site_finishes_a_killed_restart_but_leaves_a_killed_upgrade_to_upgrade(tmp_path):
    nodes = {"server-1": cordoned_for("upgrade"), "agent-1": cordoned_for("restart")}
    assert titles(schedule.site_turns(run_of(tmp_path), nodes, ())) == ["uncordon agent-1"]


def test_an_upgrade_resumes_then_takes_servers_singly_and_workers_in_batches(tmp_path):
    run = run_of(tmp_path, servers=3, agents=3, cluster_upgrade_batch=2)
    states = states_of(run, server_1="v1.35.0", server_3="v1.35.0")
    assert titles(schedule.upgrade_turns(run, states, {"server-3": cordoned_for("upgrade")}, ())) == [
        "upgrade server-3",
        "upgrade server-2",
        "upgrade agent-1 agent-2",
        "upgrade agent-3",
    ]


@pytest.mark.parametrize(("wanted", "message"), [("v1.36.0", "skips a minor version"), ("v1.33.9", "is a downgrade")])
def test_an_unsupported_upgrade_is_refused(tmp_path, wanted, message):
    run = run_of(tmp_path)
    with pytest.raises(KilnError, match=f"server-1, agent-1: version: .* {message}"):
        schedule.upgrade_turns(run, states_of(run, wanted), {}, ())


def test_workers_are_not_upgraded_past_a_server(tmp_path):
    run = run_of(tmp_path)
    run.machines["server-1"].selected = False
    turns = schedule.upgrade_turns(run, states_of(run), {}, ())
    with pytest.raises(KilnError, match="server-1 would stay behind"):
        schedule.refuse_workers_ahead(run, turns, states_of(run))


def test_a_server_is_not_replaced_while_etcd_would_not_take_it_back(tmp_path):
    run = run_of(tmp_path, servers=5)
    voters = frozenset(server.name for server in run.control_plane)
    quorum = Quorum(voters, voters - {"server-5"})
    with pytest.raises(KilnError, match="server-1 could not rejoin"):
        schedule.guard(run, Turn(Verb.REPLACE, ("server-1",)), quorum)
    assert schedule.guard(run, Turn(Verb.REPLACE, ("server-5",)), quorum).healthy == voters


@pytest.mark.parametrize("verb", [Verb.RESTART, Verb.UPGRADE, Verb.REPLACE, Verb.REMOVE])
def test_every_turn_that_takes_a_server_away_needs_the_quorum(tmp_path, verb):
    run, turn = run_of(tmp_path, servers=3), Turn(verb, ("server-1",))
    servers = frozenset(server.name for server in run.control_plane)
    assert schedule.guard(run, turn, Quorum(servers, servers)).down == set()
    with pytest.raises(KilnError, match="would lose etcd's quorum"):
        schedule.guard(run, turn, Quorum(servers, servers - {"server-3"}))
