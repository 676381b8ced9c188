"""The guest's root file system: Debian's packages, with the files in guest/ laid over them."""

from __future__ import annotations

from pathlib import Path

from .cache import cached
from .commands import run

SUITE = "bookworm"
PACKAGES = (
    *("systemd-sysv", "udev", "dbus", "kmod", "procps", "linux-image-cloud-amd64"),
    *("cloud-init", "cloud-guest-utils", "fdisk", "e2fsprogs", "qemu-guest-agent"),
    *("netplan.io", "systemd-resolved", "iproute2", "iputils-ping", "curl", "openssh-server", "sudo"),
    *("grub-pc-bin", "grub-efi-amd64-bin", "grub2-common"),
)
# Installing Ignition would replace the initramfs generator, so only its engine is taken from the package.
UNPACK_IGNITION = """
cd "$1/tmp"
APT_CONFIG="$MMDEBSTRAP_APT_CONFIG" apt-get -o APT::Sandbox::User=root download ignition
dpkg-deb --extract ignition_*.deb ignition
install ignition/usr/lib/dracut/modules.d/30ignition/ignition "$1/usr/sbin/ignition"
"""
FILES = Path(__file__).with_name("guest")
MASKED_UNITS = (
    *("systemd-timesyncd.service", "apt-daily.timer", "apt-daily-upgrade.timer", "dpkg-db-backup.timer"),
    *("e2scrub_all.timer", "e2scrub_reap.service", "fstrim.timer"),
)
# Each guest makes its own host keys. cloud-init does without jsonschema, which is slow to load under emulation.
REMOVED = ("etc/ssh/ssh_host_*", "usr/lib/python3/dist-packages/jsonschema")


def guest_tree() -> Path:
    """Return the root of the tree, built on first use. Never write to it: the files are shared."""
    packages = cached("packages", (SUITE, PACKAGES, UNPACK_IGNITION), _install_packages) / "root"
    files = {path.relative_to(FILES): path.read_bytes() for path in sorted(FILES.rglob("*")) if path.is_file()}
    recipe = (packages, files, MASKED_UNITS, REMOVED)
    return cached("tree", recipe, lambda folder: _configure(folder, packages, files)) / "root"


def _install_packages(folder: Path) -> None:
    run(
        # Its own mount namespace, so that a killed build leaves no /dev or /proc mounted in the cache.
        *("unshare", "--mount", "mmdebstrap", "--variant=minbase", "--architectures=amd64"),
        f"--include={','.join(PACKAGES)}",
        "--dpkgopt=force-unsafe-io",
        *(f"--dpkgopt=path-exclude=/usr/share/{name}/*" for name in ("doc", "man", "locale")),
        f"--customize-hook=set -e{UNPACK_IGNITION}",
        *(SUITE, folder / "root"),
    )


def _configure(folder: Path, packages: Path, files: dict[Path, bytes]) -> None:
    root = folder / "root"
    run("cp", "--archive", "--link", packages, root)
    run("rm", "--recursive", *(path for pattern in REMOVED for path in root.glob(pattern)))
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        path.write_bytes(content)
        path.chmod(0o755 if content.startswith(b"#!") else 0o644)
    for unit in MASKED_UNITS:
        (root / "etc/systemd/system" / unit).symlink_to("/dev/null")
