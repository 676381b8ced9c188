"""For emulated guests: a `k3s_binary` that unpacks itself, as the real one does, and an image for it to run."""

import hashlib
import io
import json
import tarfile
from pathlib import Path

from sandbox.cache import cached
from sandbox.commands import run
from sandbox.guest_tree import SUITE

from tests.standins.k3s.binary import PROJECT, VERSION, VERSION_CHECK
from tests.standins.k3s.runtime import PAUSE_IMAGE
from tests.standins.kubernetes.process import program

PACKAGES = ("containerd", "runc", "containernetworking-plugins", "busybox-static")
PROGRAMS = (
    *("usr/bin/containerd", "usr/bin/containerd-shim-runc-v2", "usr/bin/ctr", "usr/sbin/runc"),
    *("usr/lib/cni/bridge", "usr/lib/cni/host-local", "usr/lib/cni/loopback"),
)
LAUNCHER = """\
{version_check}
data=/var/lib/rancher/k3s/data/current
if [ ! -d $data ]; then
    mkdir -p $data.partial
    tail -c +{offset} "$0" | tar -x -C $data.partial && mv $data.partial $data
fi
PATH=$data/bin:$PATH PYTHONPATH=$data STANDIN_RUNTIME=real exec python3 -m tests.standins.k3s "$@"
"""
HEADER_SIZE = 1024
WEB_IMAGE = "kiln.test/web:1"
ENTRY_POINTS = {
    PAUSE_IMAGE: ["/busybox", "sleep", "inf"],
    WEB_IMAGE: ["/busybox", "httpd", "-f", "-p", "80", "-h", "/etc"],
}


def write_binary(path):
    header = LAUNCHER.format(version_check=VERSION_CHECK.format(version=VERSION), offset=HEADER_SIZE + 1)
    with path.open("wb") as file:
        file.write(header.encode().ljust(HEADER_SIZE, b"\n"))
        with tarfile.open(fileobj=file, mode="w|", dereference=True) as archive:
            for source in (*(_packages() / name for name in PROGRAMS), Path(program("kubelet"))):
                archive.add(source, f"bin/{source.name}")
            for source in PROJECT.glob("tests/standins/k*/*.py"):
                archive.add(source, source.relative_to(PROJECT))
    return path


def write_images(path):
    """An archive as `docker save` writes it: BusyBox as the sandbox image, and as a web server."""
    layer = _tar({"busybox": (_packages() / "bin/busybox").read_bytes()})
    files, manifest = {"layer.tar": layer}, []
    for number, (name, entry_point) in enumerate(ENTRY_POINTS.items()):
        config = {"architecture": "amd64", "os": "linux", "config": {"Entrypoint": entry_point}}
        config["rootfs"] = {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]}
        files[f"{number}.json"] = json.dumps(config).encode()
        manifest.append({"Config": f"{number}.json", "RepoTags": [name], "Layers": ["layer.tar"]})
    path.write_bytes(_tar(files | {"manifest.json": json.dumps(manifest).encode()}))
    return path


def _packages():
    """Only unpacked, so that this machine gets no container runtime."""

    def extract(folder):
        run("unshare", "--mount", "mmdebstrap", "--variant=extract", f"--include={','.join(PACKAGES)}", SUITE, folder)

    return cached("runtime", (SUITE, PACKAGES), extract)


def _tar(files):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(content), 0o755
            archive.addfile(entry, io.BytesIO(content))
    return stream.getvalue()
