"""What is installed where libvirt does not answer."""

import grp
import os

import pytest
from ansible_collections.kiln.cluster.plugins.module_utils.errors import KilnError
from ansible_collections.kiln.cluster.plugins.plugin_utils.hypervisors.libvirt.backend import BACKEND

from .support import resolved

SILENT = {"answered": False, "reason": "no socket", "installed": False}


def steps(survey, distribution="Debian", family="Debian", version="12", **variables):
    inventory, _ = resolved({}, variables)
    facts = {
        "ansible_distribution": distribution,
        "ansible_os_family": family,
        "ansible_distribution_major_version": version,
        "ansible_architecture": "x86_64",
        "ansible_service_mgr": "systemd",
    }
    batches = BACKEND.survey_batches(inventory, None, inventory.hypervisors["local"])
    due = {"survey": batches["survey"]}
    results = {"survey": survey}
    for step in list(BACKEND.steps)[1:]:
        if step in batches and BACKEND.is_due(step, results):
            due[step] = BACKEND.finalise(step, batches[step], results)
            results[step] = {"ansible_facts": facts}
    return due


def test_a_host_that_answers_is_only_surveyed():
    assert list(steps({"answered": True, "has_pycdlib": True})) == ["survey"]


def test_a_missing_library_is_installed_without_touching_the_services():
    assert list(steps({"answered": True, "has_pycdlib": False})) == ["survey", "facts", "packages", "survey again"]


@pytest.mark.parametrize("variables", [{"libvirt_manage_host": False}, {"libvirt_uri": "qemu+ssh://root@far/system"}])
def test_a_host_that_is_not_ours_to_manage_gets_no_packages_and_no_sudo(variables):
    assert list(steps(SILENT, **variables)) == ["survey"]
    assert not BACKEND.route(resolved({}, variables)[0].hypervisors["local"], "survey").become


@pytest.mark.parametrize(
    ("host", "firmware", "unit", "epel"),
    [
        (("Ubuntu", "Debian", "24"), "ovmf", "libvirtd.service", False),
        (("Fedora", "RedHat", "43"), "edk2-ovmf", "virtqemud.service", False),
        (("Rocky", "RedHat", "9"), "edk2-ovmf", "virtqemud.service", True),
    ],
)
def test_each_family_gets_its_own_packages_and_units(host, firmware, unit, epel):
    due = steps(SILENT, *host)
    assert firmware in due["packages"]["argv"]
    assert due["services"]["argv"][:3] == ["systemctl", "enable", "--now"] and unit in due["services"]["argv"]
    assert ("repositories" in due) == ("--enablerepo=crb" in due["packages"]["argv"]) == epel


def test_another_distribution_is_told_what_to_install():
    with pytest.raises(KilnError, match="cannot install libvirt on Alpine; install"):
        steps(SILENT, "Alpine", "Alpine", "3")


def test_libvirt_that_is_installed_but_silent_may_have_vms():
    inventory, _ = resolved({})
    local = inventory.hypervisors["local"]
    assert BACKEND.read_survey(inventory, None, local, {"survey": SILENT}).vms == ()
    with pytest.raises(KilnError, match="no socket"):
        BACKEND.read_survey(inventory, None, local, {"survey": {**SILENT, "installed": True}})


def test_a_local_member_of_the_libvirt_group_needs_sudo_only_to_install(monkeypatch):
    inventory, _ = resolved({"libvirt_hosts": {"here": {"ansible_connection": "local"}, "there": {}}})
    here, there = inventory.hypervisors.values()
    monkeypatch.setattr(grp, "getgrnam", lambda name: grp.struct_group((name, "x", 4242, [])))
    assert BACKEND.route(here, "domains").become
    monkeypatch.setattr(os, "getgroups", lambda: [4242])
    assert not BACKEND.route(here, "domains").become
    assert BACKEND.route(here, "packages").become and BACKEND.route(there, "domains").become
