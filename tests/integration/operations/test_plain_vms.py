"""Machines that are in no cluster roll through the same procedure, with nothing to drain."""

import pytest

from tests.integration.k3s.cluster import on_libvirt


@pytest.mark.slow
def test_plain_vms_restart_one_at_a_time_and_are_replaced(tmp_path):
    with on_libvirt(tmp_path, cluster_distribution="none") as lab:
        del lab.vars["k3s_binary"]
        lab.hosts["vms"] = {"hosts": {"one": {"vm_ip": lab.address("vm-1")}, "two": {"vm_ip": lab.address("vm-2")}}}
        lab.run("site")
        for name in ("one", "two"):
            lab.guests[name].run("touch /run/this-boot /srv/this-disk")

        lab.vars["vm_cpus"] = 2
        output = lab.run("site", "-v", cluster_allow_restart=True).output
        first_turn = output.partition("\n  restart one")[2].partition("\n  restart two")[0]
        assert "Log in to the nodes" in first_turn
        assert [lab.guests[name].attempt("test -e /run/this-boot").returncode for name in ("one", "two")] == [1, 1]

        lab.run("replace", "--limit", "two")
        assert [lab.guests[name].run("ls /srv") for name in ("one", "two")] == ["this-disk", ""]
        assert [row["pending"] for row in lab.status()["nodes"].values()] == [[], []]
