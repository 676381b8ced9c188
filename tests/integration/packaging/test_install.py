"""The collection as users get it: built, installed, and run far from the clone."""

import tarfile

import pytest
from sandbox.commands import run

from tests.lab.project import PROGRAMS, Project, copy_repository

SECRET = "planted-secret"
STATE_FOLDERS = (".kiln/lab", "inventory/.kiln/lab", "examples/libvirt-flatcar/.kiln/flatcar")


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    clone = copy_repository(tmp_path_factory.mktemp("clone"))
    for folder in STATE_FOLDERS:
        (clone / folder).mkdir(parents=True)
        (clone / folder / "secrets.yml").write_text(SECRET)
    run("git", "init", cwd=clone)
    run("git", "add", ".", cwd=clone)
    run("git", "-c", "user.name=Test", "-c", "user.email=test@example.com", "commit", "--message=All", cwd=clone)
    return clone


@pytest.fixture(scope="module")
def tarball(clone, tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    run(PROGRAMS / "ansible-galaxy", "collection", "build", clone, cwd=folder, input="")
    (tarball,) = folder.iterdir()
    return tarball


@pytest.fixture
def project(tmp_path, fresh_hypervisor, idle_image):
    """A folder with only an inventory: no ansible.cfg, and no collection but what a test installs."""
    hosts = {"libvirt_hosts": {"hosts": {"local": {"ansible_connection": "local"}}}, "vms": {"hosts": {"one": {}}}}
    project = Project(
        tmp_path,
        fresh_hypervisor,
        hosts,
        cluster_name="installed",
        cluster_distribution="none",
        vm_image={"url": idle_image},
        vm_state="stopped",
        vm_network="installed",
        libvirt_networks={"installed": {"cidr": "192.168.154.0/24"}},
    )
    project.env["ANSIBLE_CONFIG"] = str(tmp_path / "none.cfg")
    return project


def install(project, source):
    command = (PROGRAMS / "ansible-galaxy", "collection", "install", source)
    project.namespace.run(*command, cwd=project.folder, env=project.environment)


def hide_libraries(project, *names):
    project.write("hidden/sitecustomize.py", f"import sys; sys.modules.update(dict.fromkeys({names}))")
    project.env["PYTHONPATH"] = str(project.folder / "hidden")


def test_the_tarball_holds_no_secret_and_no_test_support(tarball):
    with tarfile.open(tarball) as archive:
        files = {member.name: archive.extractfile(member).read() for member in archive if member.isfile()}
        tops = {name.partition("/")[0] for name in archive.getnames()}
    assert [name for name, content in files.items() if SECRET.encode() in content or ".kiln" in name] == []
    assert not tops & {"tests", "scripts", "benchmarks", "collections", "extensions", "ansible.cfg"}
    assert {"meta/runtime.yml", "meta/execution-environment.yml", "requirements.txt", "LICENSE"} <= files.keys()


@pytest.mark.parametrize("source", ["tarball", "git"])
def test_site_runs_from_an_installed_collection(source, project, tarball, clone):
    assert "could not be found" in project.run(fails=True).text
    install(project, tarball if source == "tarball" else f"git+file://{clone}")
    hide_libraries(project, "proxmoxer", "requests_toolbelt", "zstandard")
    project.run()
    assert project.namespace.virsh("list", "--all", "--name") == "one"


@pytest.mark.parametrize(("library", "package"), [("libvirt", "libvirt-python"), ("pycdlib", "pycdlib")])
def test_a_missing_library_gives_the_usual_advice(project, library, package):
    del project.env["ANSIBLE_CONFIG"]
    project.hosts["libvirt_hosts"]["hosts"]["local"]["libvirt_manage_host"] = False
    hide_libraries(project, library)
    result = project.run(fails=True)
    assert f"Failed to import the required Python library ({package}" in result.text
    assert "Traceback" not in result.output
