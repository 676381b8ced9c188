import os
import resource
import threading

import pytest
from ansible_collections.kiln.cluster.plugins.module_utils.errors import KilnError
from ansible_collections.kiln.cluster.plugins.plugin_utils.inventory.specs import Role
from ansible_collections.kiln.cluster.plugins.plugin_utils.model.machine import Machine
from ansible_collections.kiln.cluster.plugins.plugin_utils.nodes.waiting import NotYet, for_each, wait_for


def test_a_wait_ends_at_its_deadline_with_the_stage_and_the_last_error():
    def probe():
        raise NotYet("connection refused")

    with pytest.raises(KilnError, match="gave up waiting for SSH after 0 s; last error: connection refused"):
        wait_for("SSH", probe, timeout=0.05, interval=0.01)


def test_500_nodes_are_all_worked_on_at_once_under_the_usual_file_limit():
    machines = [Machine(f"n{index}", Role.VM, "local", None, None) for index in range(500)]
    together = threading.Barrier(len(machines), timeout=60)

    def work(machine):
        with open(os.devnull), open(os.devnull), open(os.devnull):
            together.wait()
        if machine.name == "n7":
            raise KilnError("broken")

    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, limits[1]))
    try:
        results, errors = for_each("test", machines, work)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert (len(results), errors) == (499, {"n7": "broken"})
