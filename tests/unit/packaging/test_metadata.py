"""The files in meta/ keep up with the collection."""

import yaml

from tests.lab.project import REPOSITORY


def load(name):
    return yaml.safe_load((REPOSITORY / name).read_text())


def requirements(*files):
    lines = (line for name in files for line in (REPOSITORY / name).read_text().splitlines())
    return {line for line in lines if line and not line.startswith(("#", "ansible-core"))}


def test_an_execution_environment_gets_every_requirement():
    files = load("meta/execution-environment.yml")["dependencies"]
    assert requirements(files["python"]) == requirements("requirements.txt", "requirements-libvirt.txt")
    assert (REPOSITORY / files["system"]).is_file()


def test_the_changelog_has_this_version():
    assert f"## {load('galaxy.yml')['version']}" in (REPOSITORY / "CHANGELOG.md").read_text()
