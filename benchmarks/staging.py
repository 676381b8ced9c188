"""Time the staging of a large compressed image beside unpacking and uploading it by hand."""

from __future__ import annotations

import argparse
import json
import os
import tempfile
from pathlib import Path

from sandbox.commands import run
from sandbox.hypervisor import Hypervisor

from .measure import measure, playbook, print_table

MIB = 2**20
POOL = "/var/lib/libvirt/images"
PROGRAMS = {"gz": "gzip", "xz": "xz", "zst": "zstd"}
BY_HAND = """
sha256sum "$2"
"$1" --decompress --stdout "$2" >unpacked.raw
virsh vol-create-as staging by-hand.raw 0
virsh vol-upload --pool staging by-hand.raw unpacked.raw
"""


def write_image(path: Path, mebibytes: int) -> None:
    """Data that packs to about half its size, as a root file system does."""
    with path.open("wb") as file:
        for _ in range(mebibytes):
            file.write(os.urandom(MIB // 2).hex().encode())


def compare(hypervisor: Hypervisor, raw: Path, suffix: str) -> list[str]:
    folder, program, image = raw.parent, PROGRAMS[suffix], Path(f"{raw}.{suffix}")
    run(program, "-1", "--keep", raw)
    checksum = f"sha256:{run('sha256sum', image).split()[0]}"

    os.sync()
    by_hand = measure(hypervisor, "sh", "-ec", BY_HAND, "-", program, image, cwd=folder)
    hypervisor.virsh("vol-delete", "--pool=staging", "by-hand.raw")
    (folder / "unpacked.raw").unlink()

    task = {
        "kiln.cluster.libvirt_base_image": {"name": "large", "pool": "staging", "src": str(image), "checksum": checksum}
    }
    (folder / "stage.yml").write_text(json.dumps([{"hosts": "localhost", "gather_facts": False, "tasks": [task]}]))
    os.sync()
    kiln = playbook(hypervisor, "stage.yml", {"all": {}}, cwd=folder)
    hypervisor.run("find", POOL, "-type", "f", "-delete")
    hypervisor.virsh("pool-refresh", "staging")

    size = f"{image.stat().st_size / 1e9:.1f} GB"
    image.unlink()
    times = f"{by_hand.seconds:.1f} s", f"{kiln.seconds:.1f} s", f"{kiln.seconds / by_hand.seconds:.2f}"
    return [suffix, size, *times, f"{kiln.megabytes:.0f} MB"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmark staging", description=__doc__)
    parser.add_argument("--mebibytes", type=int, default=3600, help="the image's size unpacked; 3600 pack to 2 GB")
    parser.add_argument("--formats", nargs="+", choices=PROGRAMS, default=["gz", "zst"])
    options = parser.parse_args()

    with Hypervisor() as hypervisor, tempfile.TemporaryDirectory(dir=hypervisor.folder) as folder:
        hypervisor.virsh("pool-create-as", "staging", "dir", "--target", POOL)
        raw = Path(folder, "image.raw")
        write_image(raw, options.mebibytes)
        rows = [compare(hypervisor, raw, suffix) for suffix in options.formats]
    print_table([["format", "packed", "by hand", "Kiln", "ratio", "Kiln's peak memory, with Ansible's"], *rows])


if __name__ == "__main__":
    main()
