import subprocess

import pytest
from ansible_collections.kiln.cluster.plugins.module_utils.firstboot.iso import build_iso, read_iso

FILES = {"user-data": "#cloud-config\n# café\n" * 500, "meta-data": "", "network-config": "version: 2\n"}


def test_a_seed_reads_back():
    assert read_iso(build_iso(FILES)) == FILES


def test_blkid_finds_the_label_that_guests_look_for(tmp_path):
    (tmp_path / "seed").write_bytes(build_iso(FILES))
    probe = subprocess.check_output(["/sbin/blkid", "-p", "-o", "export", tmp_path / "seed"], text=True)
    assert {"LABEL=cidata", "TYPE=iso9660"} <= set(probe.split())


@pytest.mark.parametrize("length", [0, 100, 33_000, 40_000, -1])
def test_a_truncated_seed_is_no_seed(length):
    assert read_iso(build_iso(FILES)[:length]) is None


def test_a_seed_with_only_its_first_sectors_written_is_no_seed():
    seed = build_iso(FILES)
    assert read_iso(seed[:36_000].ljust(len(seed), b"\0")) is None
