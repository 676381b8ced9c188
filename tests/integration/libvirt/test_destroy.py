"""`destroy` deletes the secrets only once a survey has found nothing left of the cluster."""

import re
import subprocess

import pytest
from sandbox.hypervisor import Hypervisor

from tests.lab.project import PROGRAMS

from .direct import contents
from .projects import local_project


@pytest.fixture(scope="module")
def living(tmp_path_factory, idle_image):
    with Hypervisor() as hypervisor:
        project = local_project(tmp_path_factory.mktemp("living"), hypervisor, idle_image)
        project.run("site")
        yield project


@pytest.fixture(autouse=True)
def nothing_is_lost(living):
    secrets = living.state / "secrets.yml"
    before = contents(living.namespace), secrets.read_text()
    yield
    assert (contents(living.namespace), secrets.read_text()) == before


def step_through(project, playbook, declined, *arguments):
    """Answer `--step` as a user would: no to the tasks that match, and yes to the rest."""
    command = (PROGRAMS / "ansible-playbook", f"kiln.cluster.{playbook}", "-i", project.inventory, "--step", *arguments)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    output = b""
    with project.namespace.popen(*command, cwd=project.folder, env=project.environment, **pipes) as process:
        while chunk := process.stdout.read1():
            output += chunk
            if question := re.search(rb"Perform task: (.*) \(N\)o/\(y\)es/\(c\)ontinue: \Z", output):
                process.stdin.write(b"n\n" if re.search(declined.encode(), question[1]) else b"y\n")
                process.stdin.flush()
    assert process.returncode != 0, output.decode()
    return " ".join(output.decode().split())


@pytest.mark.parametrize(
    ("declined", "reason"),
    [
        ("Define, change|Delete", "local: the step 'domains' was skipped"),
        ("Prepare the survey", "local did not answer: it was not surveyed"),
        (": Plan|Look for what is left", "no survey has found the cluster lab gone"),
    ],
)
def test_declined_steps_do_not_count_as_done(living, declined, reason):
    output = step_through(living, "destroy", declined, "-e", "confirm=lab")
    assert reason in output and "is gone" not in output


def test_a_check_mode_keyword_does_not_count_as_done(living):
    check = {"hosts": "all", "gather_facts": False, "run_once": True}
    check["roles"] = [{"role": "kiln.cluster.preflight", "preflight_operation": "destroy"}]
    machines = {"role": "kiln.cluster.machines", "machines_intent": "destroy"}
    destroy = {"hosts": "local", "gather_facts": False, "check_mode": True, "roles": [machines, "kiln.cluster.summary"]}
    result = living.run(living.write("mine.yml", [check, destroy]), confirm="lab")
    assert "check mode: nothing was changed" in result.text and "is gone" not in result.text

    destroy |= {"check_mode": False, "roles": [machines | {"check_mode": True}, "kiln.cluster.summary"]}
    result = living.run(living.write("mine.yml", [check, destroy]), confirm="lab", fails=True)
    assert "no survey has found the cluster lab gone" in result.text and "is gone" not in result.text


def test_a_late_start_or_a_tag_does_not_count_as_done(living):
    late = living.run("destroy", "--start-at-task", "*: Sum up", confirm="lab", fails=True)
    assert "Kiln has not read the inventory yet" in late.text
    assert "destroy runs whole" in living.run("destroy", "--skip-tags", "images", confirm="lab", fails=True).text


def test_the_role_alone_needs_confirming_too(living):
    play = {"hosts": "localhost", "gather_facts": False}
    play["roles"] = ["kiln.cluster.preflight", {"role": "kiln.cluster.machines", "machines_intent": "destroy"}]
    assert "add -e confirm=lab" in living.run(living.write("mine.yml", [play]), fails=True).text


def test_a_preview_needs_no_confirming(living):
    assert "a: VM: present -> absent" in living.run("destroy", "--check").text
