"""What `replace` does with the note of an earlier run that was killed just before its end."""

import json

import pytest

from .projects import local_project


def root_disk(project):
    return project.namespace.virsh("domblklist", "a").split()[1]


@pytest.fixture
def interrupted(tmp_path, fresh_hypervisor, idle_image):
    project = local_project(tmp_path, fresh_hypervisor, idle_image)
    project.run("site")
    first = root_disk(project)
    project.run("replace", "--limit", "a")
    assert root_disk(project) != first
    (project.state / "replace.json").write_text(json.dumps({"format": 1, "generations": {"a": 0}}))
    return project


def replaces_again(project):
    before = root_disk(project)
    project.run("replace", "--limit", "a")
    return root_disk(project) != before


@pytest.mark.slow
def test_it_resumes_once(interrupted):
    interrupted.run("site", "--limit", "b")
    assert not replaces_again(interrupted)
    assert replaces_again(interrupted)


@pytest.mark.slow
def test_it_starts_anew_if_the_inventory_has_changed(interrupted):
    interrupted.vars["vm_user"] = "other"
    assert replaces_again(interrupted)


@pytest.mark.slow
def test_it_starts_anew_if_site_has_finished_the_work(interrupted):
    interrupted.run("site")
    assert replaces_again(interrupted)
