"""A released Kiln, taken from the repository's history, to build what users already have."""

from contextlib import contextmanager

from sandbox.commands import run

from tests.lab.project import REPOSITORY

FORMAT_1 = "e2a7bff"


@contextmanager
def released(project, commit=FORMAT_1):
    """Within the block, the project's runs use that commit's collection."""
    folder = project.folder / f"kiln-{commit}"
    folder.mkdir()
    run("git", "-c", "safe.directory=*", "archive", f"--output={folder}.tar", commit, cwd=REPOSITORY)
    run("tar", "--extract", f"--file={folder}.tar", cwd=folder)
    project.env["ANSIBLE_CONFIG"] = str(folder / "ansible.cfg")
    try:
        yield
    finally:
        del project.env["ANSIBLE_CONFIG"]
