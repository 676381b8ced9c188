import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from ansible_collections.kiln.cluster.plugins.inventory.pools import EXAMPLES
from ansible_collections.kiln.cluster.plugins.module_utils.errors import KilnError
from ansible_collections.kiln.cluster.plugins.plugin_utils.inventory.pools import expand_pools
from hypothesis import given
from hypothesis import strategies as st

ROOT = Path(__file__).parents[3]


def hosts(pools):
    return {member.name: member.variables for pool in expand_pools(pools) for member in pool.members}


def ansible(program, *arguments):
    command = [Path(sys.executable).with_name(program), *arguments]
    return subprocess.run(command, cwd=ROOT, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=True)


def test_a_spread_pool_counts_up_from_its_first_values():
    settings = {
        "count": "2",
        "name": "db{n:02}",
        "first_ip": " 10.0.0.255/23",
        "first_id": "300",
        "hypervisors": "a, b",
    }
    assert hosts({"db": settings}) == {
        "db01": {"pool_name": "db", "pool_number": 1, "vm_ip": "10.0.0.255/23", "vm_id": 300},
        "db02": {"pool_name": "db", "pool_number": 2, "vm_ip": "10.0.1.0/23", "vm_id": 301},
    }
    assert expand_pools({"db": settings})[0].variables == {"vm_hypervisor": ["a", "b"]}


def test_a_pool_may_count_from_0():
    assert hosts({"db": {"count": 2, "first_number": 0, "first_ip": "10.0.0.10", "first_id": 300}}) == {
        "db-0": {"pool_name": "db", "pool_number": 0, "vm_ip": "10.0.0.10", "vm_id": 300},
        "db-1": {"pool_name": "db", "pool_number": 1, "vm_ip": "10.0.0.11", "vm_id": 301},
    }


def test_a_hypervisor_inherits_the_pools_count_and_may_take_the_address_in_another_variable():
    pool = {"count": 1, "ip_variable": "private_ip", "hypervisors": {"a.example.com": {"first_ip": "fd00::9"}}}
    assert hosts({"big_web": pool}) == {
        "big-web-a-1": {
            "pool_name": "big_web",
            "pool_number": 1,
            "vm_hypervisor": "a.example.com",
            "private_ip": "fd00::9",
        }
    }


@given(*[st.integers(0, 9)] * 4)
def test_raising_counts_renumbers_nothing(on_a, on_b, more_on_a, more_on_b):
    def web(a, b):
        first = {"count": a, "first_ip": "10.0.0.20", "first_id": 120}
        return hosts(
            {"web": {"hypervisors": {"a": first, "b": {"count": b, "first_ip": "10.0.0.40", "first_id": 140}}}}
        )

    before, after = web(on_a, on_b), web(on_a + more_on_a, on_b + more_on_b)
    assert len(after) == len(before) + more_on_a + more_on_b
    assert {name: after[name] for name in before} == before


@pytest.mark.parametrize(
    ("pool", "complaint"),
    [
        ({"count": 3, "first_ip": "10.0.0.8/24"}, "pool web overlaps pool db at 10.0.0.10. Give .* another first_ip"),
        ({"count": 1, "first_id": 201}, "overlaps pool db at 201"),
        ({"count": 1, "name": "db-{n}"}, "overlaps pool db at db-1"),
        ({"count": 1, "first_id": 500, "hypervisors": {"a": None, "b": None}}, "web on b overlaps pool web on a"),
        ({"count": 3, "first_ip": "10.0.1.253/24"}, "node 3 does not fit in 10.0.1.0/24"),
        ({"count": 1, "first_ip": "dhcp"}, "is not an address"),
        ({"cuont": 1}, "unknown key cuont. Did you mean count"),
        ({"count": 1, "vm_cpus": 2}, "variables go under vars"),
        ({}, "count is missing"),
        ({"count": 1, "first_number": -1}, "first_number is -1"),
        ({"count": True}, "count is True"),
        ({"count": 10**9}, "from 0 to 1000"),
        ({"count": 1, "first_id": 99}, "from 100"),
        ({"count": 1, "name": "web"}, "must hold {n}"),
        ({"count": 1, "name": "{hypervisor}-{n}"}, "may hold {pool}"),
        ({"count": 1, "groups": "my workers"}, "cannot name a group"),
        (3, "must be a map"),
    ],
)
def test_mistakes_are_named(pool, complaint):
    with pytest.raises(KilnError, match=complaint):
        expand_pools({"db": {"count": 2, "first_ip": "10.0.0.10", "first_id": 200}, "web": pool})


def test_ansible_gives_the_hosts_group_variables_and_renders_templates(tmp_path):
    source = yaml.safe_load(EXAMPLES)
    source["pools"]["web"]["vars"] = {"vm_description": "{{ pool_name }} on {{ vm_hypervisor }}"}
    (tmp_path / "pools.yml").write_text(yaml.safe_dump(source))
    (tmp_path / "group_vars").mkdir()
    (tmp_path / "group_vars" / "web.yml").write_text("vm_cpus: 1")
    shown = "msg='<{{ inventory_hostname }} {{ vm_ip }} {{ vm_id }} {{ vm_cpus }} {{ vm_description }}>'"
    output = ansible("ansible", "-i", tmp_path, "workers", "-m", "debug", "-a", shown).stdout
    assert output.count("<") == 3
    assert "<web-pve-1-2 10.0.0.111/24 1101 4 web on pve-1>" in output
    assert "<web-pve-2-1 10.0.0.120/24 1200 1 web on pve-2>" in output


def test_a_refused_file_leaves_word_for_preflight(tmp_path):
    (tmp_path / "hosts.yml").write_text("vms: {hosts: {other: }}")
    (tmp_path / "pools.yml").write_text("{plugin: kiln.cluster.pools, pools: {web: {}}}")
    listing = json.loads(ansible("ansible-inventory", "-i", tmp_path, "--host", "other").stdout)
    assert "pool web: count is missing" in str(listing["kiln_inventory_error"])
