"""A whole Debian machine, emulated, with systemd and AppArmor. It has no libvirt, and its sudo asks for a password."""

import shutil
import subprocess

from sandbox.cache import cached
from sandbox.commands import output_of, run, wait_for
from sandbox.guest_disk import PATIENCE
from sandbox.guest_tree import guest_tree

from tests.lab.lan import USER
from tests.lab.mirror import apt_repository, extend_guest_tree

ADDRESS, PASSWORD = "192.168.10.2", "open sesame"
# With a compiler and headers already, as a developer's machine has: they take minutes to unpack.
SET_UP = f"""
apt-get install --yes --no-install-recommends apparmor gcc libc6-dev python3-dev
rm -r /var/lib/apt/lists/*
useradd --create-home --shell /bin/bash --groups sudo {USER}
echo '{USER}:{PASSWORD}' | chpasswd
ssh-keygen -A
echo 'AuthorizedKeysFile /etc/ssh/authorized_keys' >/etc/ssh/sshd_config.d/ignition.conf
echo real >/etc/hostname
echo '127.0.1.1 real' >>/etc/hosts
printf '[Match]\\nName=en*\\n[Network]\\nAddress={ADDRESS}/24\\nIPv6AcceptRA=no\\n' >/etc/systemd/network/lan.network
echo 'kernel.printk_ratelimit = 0' >/etc/sysctl.d/every-denial.conf
touch /etc/cloud/cloud-init.disabled
systemctl enable systemd-networkd
systemctl mask systemd-resolved
rm /etc/resolv.conf && touch /etc/resolv.conf
"""


class RealHost:
    """On `lan`, whose controller logs in as `USER`. The tests themselves look around as root."""

    def __init__(self, lan, folder):
        self._lan = lan
        self._disk = folder / "disk.qcow2"
        self.console = folder / "console.log"

    def __enter__(self):
        image, controller = cached("real-host", (apt_repository(), SET_UP), _build), self._lan.controller
        run("qemu-img", "create", "-f", "qcow2", "-F", "raw", "-b", image / "disk.raw", self._disk)
        for name in ("id_ed25519", "id_ed25519.pub"):
            shutil.copy(image / name, controller.path("/run"))
        self._lan.trust(ADDRESS, (image / "ssh_host_ed25519_key.pub").read_text())
        controller.ip("tuntap add real mode tap", "link set real master lan up")
        self._qemu = controller.popen(
            *("qemu-system-x86_64", "-nodefaults", "-display", "none", "-machine", "q35", "-m", "3G"),
            *("-accel", "tcg", "-cpu", "qemu64,-svm", "-serial", f"file:{self.console}"),
            *("-kernel", guest_tree() / "vmlinuz", "-initrd", guest_tree() / "initrd.img"),
            *("-append", f"root=LABEL=root rw console=ttyS0 quiet mitigations=off {PATIENCE}"),
            *("-drive", f"file={self._disk},if=virtio,cache=unsafe", "-device", "virtio-rng"),
            *("-netdev", "tap,id=lan,ifname=real,script=no,downscript=no", "-device", "virtio-net,netdev=lan"),
            stdin=subprocess.DEVNULL,
        )
        self._boot_id = None
        self._wait_for_boot()
        # Its own guests are emulated twice over, and would starve the rest.
        self.run("systemctl set-property machine.slice CPUWeight=5")
        return self

    def __exit__(self, *_):
        self._qemu.kill()
        self._qemu.wait()
        self._disk.unlink()

    def attempt(self, command, user="root", timeout=1800, **options):
        return self._lan.controller.attempt(*self._ssh(user), command, timeout=timeout, **options)

    def run(self, command, **options):
        return output_of(self.attempt(command, **options)).strip()

    def at_terminal(self, command):
        """Run a command as `USER`, and type the password at each prompt. Return its status and what it showed."""
        shown = b""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "bufsize": 0}
        with self._lan.controller.popen(*self._ssh(USER), "-tt", command, **pipes) as session:
            try:
                while chunk := session.stdout.read(4096):
                    shown += chunk
                    print(chunk.decode(errors="replace"), end="", flush=True)
                    if shown.endswith((f"password for {USER}: ".encode(), b"BECOME password: ")):
                        session.stdin.write(f"{PASSWORD}\n".encode())
                return session.wait(), shown.decode(errors="replace")
            finally:
                session.kill()

    def reboot(self):
        self.attempt("systemctl reboot")
        self._wait_for_boot()

    def denials(self):
        """What AppArmor has refused, in every boot."""
        return [line for line in self.run("journalctl --output=cat --grep=apparmor=").splitlines() if "DENIED" in line]

    def _ssh(self, user):
        shared = ("-oControlMaster=auto", "-oControlPersist=600", "-oControlPath=/run/real-%r")
        return ("ssh", "-oBatchMode=yes", "-oConnectTimeout=120", *shared, f"{user}@{ADDRESS}")

    def _wait_for_boot(self):
        def new_boot():
            assert self._qemu.poll() is None, f"QEMU has ended:\n{self.console.read_text()[-2000:]}"
            found = self.attempt("cat /proc/sys/kernel/random/boot_id").stdout
            return found != self._boot_id and found

        self._boot_id = wait_for(new_boot, "the real host to boot", seconds=1200)
        assert self.attempt("systemctl is-system-running --wait").returncode == 0, self.run("systemctl --failed")


def _build(folder):
    root = folder / "root"
    extend_guest_tree(root, SET_UP)
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "id_ed25519")
    shutil.copy(folder / "id_ed25519.pub", root / "etc/ssh/authorized_keys")
    shutil.copy(root / "etc/ssh/ssh_host_ed25519_key.pub", folder)
    run("mke2fs", "-t", "ext4", "-L", "root", "-d", root, folder / "disk.raw", "8G")
    shutil.rmtree(root)
