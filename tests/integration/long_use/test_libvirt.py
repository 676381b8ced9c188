"""A few seeded sequences on two real libvirt daemons."""

from contextlib import contextmanager

import libvirt
import pytest

from tests.integration.libvirt.direct import contents
from tests.integration.long_use.sequences import Killed, Sequence
from tests.integration.maintenance.hosts import IMAGES, LibvirtPair
from tests.integration.maintenance.test_libvirt_moves import WRITES

THEIRS = f"""<domain type='qemu'><name>theirs</name><memory>65536</memory><os><type>hvm</type></os><devices>
<disk type='file'><source file='{IMAGES}/theirs.raw'/><target dev='vda'/></disk></devices></domain>"""


class OnLibvirt(Sequence):
    choices = {  # noqa: RUF012
        "vm_state": ["running", "running", "stopped", "absent"],
        "vm_cpus": [1, 2],
        "vm_memory": ["128M", "192M"],
        "vm_autostart": [True, False],
        "vm_description": ["", "a\n<b> & é"],
        "vm_user": ["kiln", "ann"],
        "vm_nics": [{}, {"p": {"bridge": "br0"}}],
    }

    def build(self):
        pair = self.estate
        pair.site(vm_state="stopped")
        for name in pair.nodes:
            pair.disk(pair.homes(name, "--all")[0], name, "x", "write -P 7 512M 64k")
        pair.site()

    def data_disks(self):
        """Whether any copy of the disk has the data that the first nodes' were given. A move may have left two."""
        found = {}
        for host, daemon in self.estate.daemons.items():
            for name in set(daemon.virsh("list", "--all", "--name").split()) - {"theirs"}:
                for disk in self.estate.xml(host, name).iterfind("devices/disk"):
                    if (serial := disk.findtext("serial")) in tuple("xyz"):
                        read = ("qemu-io", "-r", "-U", "-c", "read -P 7 512M 64k", disk.find("source").get("file"))
                        found[name, serial] = found.get((name, serial)) or daemon.attempt(*read).returncode == 0
        return found

    def foreign(self):
        return [(host.virsh("dumpxml", "theirs"), host.run("cat", f"{IMAGES}/theirs.raw")) for host in self._daemons]

    def contents(self):
        return [contents(host) for host in self._daemons]

    @property
    def _daemons(self):
        return self.estate.daemons.values()

    @contextmanager
    def sabotaged(self, kind, write):
        left = [write]

        def mortal(real):
            def call(*arguments, **options):
                left[0] -= 1
                if left[0] < 0 and kind == "kill":
                    raise Killed
                result = real(*arguments, **options)
                if left[0] == -1:
                    raise libvirt.libvirtError("End of file while reading data")
                return result

            return call

        with pytest.MonkeyPatch.context() as patch:
            for owner, names in WRITES.items():
                for name in names:
                    patch.setattr(owner, name, mortal(getattr(owner, name)))
            yield lambda: left[0] < 0


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(5))
def test_any_sequence_converges_and_loses_nothing(tmp_path, idle_image, seed):
    (definition := tmp_path / "theirs.xml").write_text(THEIRS)
    with LibvirtPair(tmp_path, idle_image, {}) as pair:
        for host in pair.daemons.values():
            host.run("sh", "-c", f"echo precious >{IMAGES}/theirs.raw")
            host.virsh("define", definition)
        OnLibvirt(pair, seed).play()
