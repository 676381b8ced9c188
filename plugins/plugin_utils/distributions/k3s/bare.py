"""A k3s node that is no VM: its mark is a file, and clearing it undoes what k3s did to it."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path

from ....module_utils.architectures import ARCHITECTURES
from ....module_utils.errors import KilnError
from ....module_utils.marks import CLAIM_PREFIX
from ...nodes.scripts import TELL, assignments, parse_told
from ...nodes.ssh import Ssh
from ...providers.bare import Bare, Sighting
from .layout import Paths

_FOLDER = "/var/lib/kiln"
_MARK = f"{_FOLDER}/mark.json"
_CLAIMS = f"{{ ls {_FOLDER} 2>/dev/null | grep ^{CLAIM_PREFIX} || true; }} | tell claims"
# Cards that were copied from one image share a machine id, and cheap boards share a UUID.
_LOOK = f"""
cat /etc/machine-id /sys/class/dmi/id/product_uuid /proc/device-tree/serial-number 2>/dev/null | tell identity
uname -m | tell arch
ip -o address show scope global | tell addresses
ip route show default | tell route
cat {_MARK} 2>/dev/null | tell mark
{_CLAIMS}
{{ [ ! -d /run/systemd/system ] || echo systemd; }} | tell init
others="/var/lib/rancher/rke2 /etc/kubernetes/kubelet.conf"
for path in /etc/systemd/system/k3s*.service "$data/agent" "$data/server" $others; do
    [ ! -e "$path" ] || echo "$path"
done | tell kubernetes
"""
_WRITE = f"""
mkdir -p {_FOLDER}
printf %s "$mark" >{_MARK}.new
sync {_MARK}.new
mv {_MARK}.new {_MARK}
"""
_TIDY = f"rmdir {_FOLDER} 2>/dev/null || true"
_UNMARK = f"rm -f {_MARK}\n{_TIDY}"
_EXCHANGE = f"""
for name in $add; do mkdir -p "{_FOLDER}/$name"; done
for name in $remove; do rm -rf "{_FOLDER}/$name"; done
{_TIDY}
{_CLAIMS}
"""


class K3sBare(Bare):
    def look(self) -> Sighting:
        output = Ssh(self.run).run(self.machine, TELL + self._inputs() + _LOOK).stdout
        told = {name: text.strip() for name, text in parse_told(output).items()}
        if told["arch"] not in ARCHITECTURES or not told["init"]:
            raise KilnError(f"it is {told['arch']} with {told['init'] or 'no systemd'}; Kiln needs 64 bits and systemd")
        paths = told["kubernetes"].split()
        occupant = "another Kubernetes" if any("rke2" in path or ".conf" in path for path in paths) else "k3s"
        return Sighting(
            subject=hashlib.sha256(told["identity"].encode()).hexdigest()[:16],
            arch=ARCHITECTURES[told["arch"]],
            addresses=own_addresses(told["addresses"], told["route"], self.machine.address or ""),
            mark=told["mark"],
            occupant=occupant if paths else "",
            claims=told["claims"].split(),
        )

    def mark(self, text: str) -> None:
        Ssh(self.run).run(self.machine, assignments(mark=text) + _WRITE if text else _UNMARK)

    def exchange_claims(self, add: Sequence[str], remove: Sequence[str]) -> Sequence[str]:
        script = TELL + assignments(add=" ".join(add), remove=" ".join(remove)) + _EXCHANGE
        return parse_told(Ssh(self.run).run(self.machine, script).stdout)["claims"].split()

    def clear(self) -> None:
        script = Path(__file__).with_name("uninstall.sh").read_text()
        Ssh(self.run).run(self.machine, f"{self._inputs()}{script}\n{_UNMARK}", timeout=600)

    def _inputs(self) -> str:
        return assignments(data=Paths.of(self.run, self.machine).data_dir, vip=self.run.cluster.vip or "")


def own_addresses(listing: str, default_route: str, reached_at: str) -> tuple[str, ...]:
    """First the one that it was reached at. Behind a name or a NAT, it is the one that k3s would take."""
    found = re.findall(r"\d+: (\S+)\s+inet6? ([\w.:]+)", listing)
    if not found:
        raise KilnError("it has no address at which other nodes could reach it")
    outward = re.findall(r"\bdev (\S+)", default_route)[:1]
    found.sort(key=lambda pair: (pair[1] != reached_at, pair[0] not in outward, ":" in pair[1]))
    return tuple(address for _, address in found)


BARE = K3sBare
