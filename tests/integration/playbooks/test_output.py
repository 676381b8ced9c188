"""A run shows what it does, and nothing else."""

import pytest

from tests.integration.libvirt.projects import local_project, names


@pytest.fixture(scope="module")
def project(tmp_path_factory, hypervisor, idle_image):
    project = local_project(tmp_path_factory.mktemp("output"), hypervisor, idle_image)
    project.run("site")
    return project


def test_the_users_own_tasks_are_shown_and_kilns_idle_ones_are_not(project):
    own = {"hosts": "localhost", "gather_facts": False, "tasks": [{"ansible.builtin.debug": {"msg": "my words"}}]}
    output = project.run(project.write("mine.yml", [{"import_playbook": "kiln.cluster.site"}, own])).output
    assert output.count("TASK") == 1 and "my words" in output


@pytest.mark.parametrize("callback", ["kiln.cluster.brief", "default"])
def test_each_failure_is_printed_once(project, callback, monkeypatch):
    monkeypatch.setitem(project.env, "ANSIBLE_STDOUT_CALLBACK", callback)
    assert project.run("site", fails=True, vm_cpus="many").output.count("use a whole number") == 1
    silent = {"libvirt_uri": "qemu+unix:///system?socket=/none", "libvirt_manage_host": False}
    assert project.run("site", fails=True, **silent).output.count("cannot connect to libvirt") == 1


def test_replace_lists_its_nodes_before_it_starts(project):
    before, _, _ = project.run("replace", "--limit", "vms").output.partition("changed:")
    assert "The root disks of these nodes will be erased: a, b" in before


def test_an_extra_variable_does_not_bring_back_an_absent_node(project, monkeypatch):
    monkeypatch.setitem(project.hosts["vms"]["hosts"], "old", {"vm_state": "absent"})
    assert "old: vm_state: is absent in the inventory" in project.run("site", vm_state="stopped", fails=True).text
    project.run("site", "--limit", "a,b", vm_state="stopped")
    assert names(project.namespace) == ["a", "b"]
