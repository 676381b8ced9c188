"""Any run may be cut short, and the next one finishes the work."""

import os
import signal
import time

import pytest
from ansible_collections.kiln.cluster.plugins.module_utils.errors import KilnError
from ansible_collections.kiln.cluster.plugins.module_utils.libvirt import base_images
from ansible_collections.kiln.cluster.plugins.module_utils.libvirt.storage import upload_bytes
from ansible_collections.kiln.cluster.plugins.plugin_utils.state.secrets import Secrets

from .direct import STEPS, contents
from .projects import local_project, names

POOL = "/var/lib/libvirt/images/lab"
# The first trace that each step of a first run leaves.
TRACES = {
    "secrets": lambda project, host: project.inventory.glob(".kiln/lab/secrets.yml"),
    "pool": lambda project, host: host.path("/etc/libvirt").glob("storage/lab.xml"),
    "network": lambda project, host: host.path("/etc/libvirt").glob("qemu/networks/lab.xml"),
    "upload": lambda project, host: (file for file in host.path(POOL).glob("*.base-*.raw") if file.stat().st_size),
    "disks": lambda project, host: host.path(POOL).glob("*.root-*"),
    "seeds": lambda project, host: host.path(POOL).glob("*.iso"),
    "domains": lambda project, host: host.path("/etc/libvirt").glob("qemu/*.xml"),
}


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    """Large enough for its upload to be caught halfway."""
    path = tmp_path_factory.mktemp("image") / "large.raw"
    path.write_bytes(os.urandom(1 << 20) * 200)
    yield path
    path.unlink()


@pytest.fixture
def project(tmp_path, fresh_hypervisor, image):
    return local_project(tmp_path, fresh_hypervisor, image)


def start_until(project, step):
    run = project.start("site")
    while not any(TRACES[step](project, project.namespace)):
        assert run.process.poll() is None, run.output
        time.sleep(0.002)
    return run


def assert_whole(project, image, bases=1):
    """Two VMs on a whole base, and nothing else."""
    host = project.namespace
    assert names(host) == ["a", "b"]
    files = sorted(host.path(POOL).iterdir())
    assert [file.name.split(".kiln1")[0] for file in files if ".base-" not in file.name] == [
        "a.root-0",
        "a.seed-0",
        "b.root-0",
        "b.seed-0",
    ]
    found = [file for file in files if file.suffix == ".raw"]
    assert 1 <= len(found) <= bases and len(files) == 4 + 2 * len(found)
    assert all(file.read_bytes() == image.read_bytes() for file in found)
    for root in host.path(POOL).glob("*.root-0*"):
        assert "No errors" in host.run("qemu-img", "check", f"{POOL}/{root.name}")


def test_a_run_that_is_killed_at_every_step_in_turn(project, image):
    for step in TRACES:
        assert start_until(project, step).kill().rc != 0
        if step == "upload":
            assert not list(project.namespace.path(POOL).glob("*.ready"))
    project.run("site")
    assert_whole(project, image)
    assert project.run("site").changed == 0


@pytest.mark.parametrize("step", ["networks", "images", "disks", "seeds", "domains"])
def test_destroy_finds_what_a_killed_run_left(cluster, step):
    empty = contents(cluster.hypervisor)
    cluster.apply(until=step)
    cluster.apply("destroy")
    assert contents(cluster.hypervisor) == empty


@pytest.mark.parametrize("step", [step for step in STEPS if step.startswith("old")])
def test_a_killed_destroy_is_finished_by_the_next(cluster, step):
    empty = contents(cluster.hypervisor)
    cluster.converge()
    cluster.apply("destroy", until=step)
    cluster.apply("destroy")
    assert contents(cluster.hypervisor) == empty


def test_a_connection_that_is_cut_during_the_upload(project, image):
    run = start_until(project, "upload")
    project.namespace.kill_daemon()
    result = run.wait()
    assert result.rc != 0 and "cannot store the image" in result.text
    project.namespace.start_daemon()
    project.run("site")
    assert_whole(project, image)


def test_a_pool_whose_disk_fills_up(project, image):
    host = project.namespace
    host.run("mount", "-t", "tmpfs", "-o", "size=50m,mode=711", "tmpfs", "/var/lib/libvirt/images")
    assert "MiB, and 50 MiB are free); check that its disk has room" in project.run("site", fails=True).text
    assert host.run("ls", POOL) == ""
    # Room for the image, but not for the disks after it.
    host.run("mount", "-o", f"remount,size={200 * 1024 + 100}k", "/var/lib/libvirt/images")
    assert "No space left" in project.run("site", fails=True).text
    host.run("mount", "-o", "remount,size=300m", "/var/lib/libvirt/images")
    project.run("site")
    assert_whole(project, image)


def test_an_upload_that_ends_early_without_an_error_makes_no_base(cluster, monkeypatch):
    monkeypatch.setattr(
        base_images, "upload_file", lambda connection, volume, _: upload_bytes(connection, volume, b"x")
    )
    with pytest.raises(KilnError, match="the upload was cut short"):
        cluster.apply()
    assert cluster.volumes() == []


def test_a_second_run_in_one_folder_is_turned_away(project, image):
    first = start_until(project, "secrets")
    first.process.send_signal(signal.SIGSTOP)
    assert "another run (process" in project.run("site", fails=True).text
    first.process.send_signal(signal.SIGCONT)
    assert first.wait().rc == 0
    assert_whole(project, image)


def test_two_colleagues_at_once(tmp_path, fresh_hypervisor, image):
    secrets = Secrets.mint("lab").dumps()
    projects = [local_project(tmp_path / name, fresh_hypervisor, image, cluster_secrets=secrets) for name in "xy"]
    for run in [project.start("site") for project in projects]:
        assert "Traceback" not in run.wait().output
    projects[0].run("site")
    assert_whole(projects[0], image, bases=2)
    assert projects[1].run("site", "--check", "--diff").output.count("+++") == 0
    projects[1].run("destroy", confirm="lab")
    assert not any(contents(fresh_hypervisor))
