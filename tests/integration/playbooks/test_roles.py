"""Kiln's roles as parts of somebody else's playbook."""

import shutil

import pytest
from sandbox.commands import run

from tests.integration.libvirt.direct import contents
from tests.integration.libvirt.projects import local_project, names
from tests.integration.libvirt.test_destroy import step_through
from tests.lab.project import REPOSITORY, copy_repository
from tests.lab.released import FORMAT_1

SILENT = {
    "ansible_connection": "local",
    "libvirt_uri": "qemu+unix:///system?socket=/none",
    "libvirt_manage_host": False,
}


@pytest.fixture
def project(tmp_path, fresh_hypervisor, idle_image):
    return local_project(tmp_path, fresh_hypervisor, idle_image)


@pytest.fixture
def idle(tmp_path, hypervisor, idle_image):
    """For runs that must leave the hypervisor empty."""
    before = contents(hypervisor)
    yield local_project(tmp_path, hypervisor, idle_image)
    assert contents(hypervisor) == before


def role(name, **keywords):
    return {"ansible.builtin.import_role": {"name": f"kiln.cluster.{name}"}, **keywords}


def says(words):
    return {"ansible.builtin.debug": {"msg": words}}


def play(project, *tasks, arguments=(), fails=False, **keywords):
    playbook = project.write("mine.yml", [{"hosts": "localhost", "gather_facts": False, "tasks": tasks, **keywords}])
    return project.run(playbook, *arguments, fails=fails)


def test_a_role_that_fails_is_rescued_and_the_shipped_playbook_goes_on_to_one_summary(project):
    project.vars["vm_hypervisor"] = "local"
    play(project, role("machines"))
    assert names(project.namespace) == ["a", "b"]

    project.hosts["libvirt_hosts"]["hosts"]["gone"] = SILENT
    project.hosts["vms"]["hosts"]["c"] = {"vm_ip": "192.168.150.13"}
    block = {"block": [role("machines"), says("went on")], "rescue": [says("rescued: {{ ansible_failed_result.msg }}")]}
    result = play(project, block, hosts="libvirt_hosts")
    assert "rescued: gone did not answer" in result.text and "went on" not in result.text
    assert names(project.namespace) == ["a", "b", "c"]

    project.hosts["vms"]["hosts"]["d"] = {"vm_ip": "192.168.150.14"}
    assert project.run("site", fails=True).output.count("Cluster lab") == 1
    assert names(project.namespace) == ["a", "b", "c", "d"]


def test_no_role_passes_in_silence_without_what_it_needs(idle):
    def attempt(name):
        return {"block": [role(name)], "rescue": [says(f"{name} said: {{{{ ansible_failed_result.msg }}}}")]}

    # These come last, since they survey for themselves, and so for any role after them.
    advice = {name: f"preflight_operation: {name}" for name in ("adopt", "discover", "release")}
    roles = {path.name for path in (REPOSITORY / "roles").iterdir()} - {"preflight", "machines", "report", "render"}
    advice = dict.fromkeys(sorted(roles - advice.keys()), "role kiln.cluster.machines") | advice
    text = play(idle, *map(attempt, advice)).text
    for name, words in advice.items():
        assert words in text.partition(f"{name} said:")[2].partition(" said:")[0], name

    text = play(idle, role("preflight"), *map(attempt, ["reach", "rolling", "status", "k3s", "summary"])).text
    assert text.count("said: Kiln has not looked at the nodes yet") == 3
    assert "k3s said: cluster_distribution: is none" in text
    assert "summary said: the step 'plan' of the role machines was skipped" in text.replace("''", "'")


def test_check_mode_and_diff_work_as_keywords(project):
    preview = play(project, role("preflight"), role("machines", check_mode=True, diff=True))
    assert "+++ after: a" in preview.output
    assert names(project.namespace) == [] and not (project.state / "secrets.yml").exists()

    play(project, role("preflight"), role("machines", check_mode=False), arguments=["--check"])
    assert names(project.namespace) == ["a", "b"] and (project.state / "secrets.yml").exists()


def test_the_free_strategy_is_refused(idle):
    result = play(idle, role("machines"), hosts="all", strategy="free", fails=True)
    assert "give the play with Kiln's roles strategy: linear" in result.text.replace("''", "'")


def test_a_plays_variables_take_effect_or_are_refused(idle):
    check = {"arguments": ["--check"]}
    assert (
        "Cluster other" in play(idle, role("machines"), role("summary"), vars={"cluster_name": "other"}, **check).text
    )
    # The first host has the same value, and the others might not.
    text = play(idle, role("machines"), hosts="all", vars={"vm_memory": "128M"}, fails=True, **check).text
    assert "vm_memory: describes hosts, so a play or role cannot set it; put it in the inventory" in text
    text = play(idle, role("preflight"), role("machines", vars={"cluster_prune": "x"}), fails=True, **check).text
    assert "cluster_prune: is set by a later play or role" in text


def test_tags_select_the_stages(project):
    hypervisor = project.namespace
    assert "TASK" not in project.run("site", "-v", "--tags", "mine").text

    text = project.run("site", "--tags", "hosts").text
    assert contents(hypervisor)[:4] == [[], ["lab"], ["lab"], ["/var/lib/libvirt/images/lab"]]
    assert "left for a run without tags: images, disks, seeds, domains" in text and "image: absent" not in text

    assert "is due, and was skipped by a tag" in project.run("site", "--skip-tags", "images", fails=True).text
    project.run("site", "--tags", "images")
    assert names(hypervisor) == [] and any("base" in file for file in contents(hypervisor)[3])

    project.run("site", "--tags", "vms")
    assert names(hypervisor) == ["a", "b"]

    project.vars["vm_memory"] = "256M"
    assert project.run("site", "--tags", "kubernetes").changed == 0
    mine = project.write("mine.yml", [{"ansible.builtin.import_playbook": "kiln.cluster.site", "tags": "infra"}])
    project.run(mine, "--tags", "infra")
    assert "262144" in hypervisor.virsh("dominfo", "a")


def test_a_declined_step_on_the_controller_fails_the_run(project):
    project.run("site", "--tags", "mine")  # It only writes the inventory.
    assert "Kiln has not looked at the nodes yet" in step_through(project, "site", ": Plan")
    assert "results was skipped" in step_through(project, "site", "Take in the results")
    assert "of the role reach was skipped" in step_through(project, "site", "Log in to")


def test_the_first_releases_playbooks_and_roles_work_on_these_plugins(project, tmp_path):
    mixed = copy_repository(tmp_path / "mixed")
    for folder in ("roles", "playbooks"):
        shutil.rmtree(mixed / folder)
    run(
        "git",
        "-c",
        "safe.directory=*",
        "archive",
        f"--output={mixed}.tar",
        FORMAT_1,
        "roles",
        "playbooks",
        cwd=REPOSITORY,
    )
    run("tar", "--extract", f"--file={mixed}.tar", cwd=mixed)
    project.env["ANSIBLE_CONFIG"] = str(mixed / "ansible.cfg")
    assert "Create and grow disks" in project.run("site", "-v").text
    assert names(project.namespace) == ["a", "b"]

    # And its playbooks, as users have copied them, on these roles.
    del project.env["ANSIBLE_CONFIG"]
    copied = tmp_path / "copied"
    shutil.copytree(mixed / "playbooks", copied)
    assert project.run(copied / "site.yml").changed == 0
    assert "Cluster lab is gone" in project.run(copied / "destroy.yml", confirm="lab").text


def test_a_job_in_an_empty_folder_runs_the_cluster_from_its_vaulted_secrets(project):
    project.run("site")
    secrets = (project.state / "secrets.yml").read_text()
    shutil.rmtree(project.state)
    assert "set cluster_secrets" in project.run("site", fails=True).text
    project.vars |= {"cluster_secrets": secrets, "vm_cpus": 2}
    project.run("site")
    assert project.namespace.virsh("vcpucount", "a", "--config", "--maximum") == "2"
