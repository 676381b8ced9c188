"""What k3s needs of a node's operating system: a default route, netfilter's modules, and a policy for SELinux."""

from __future__ import annotations

import shlex
from collections.abc import Iterator

from ....module_utils.changes import Change, creation
from ....module_utils.errors import KilnError
from ...inventory.specs import NodeSpec
from ...model.run import Run
from .config import enabled, needs_default_route
from .probe import Seen
from .shell import Shell

# In an air gap, dnf would otherwise try each repository for minutes.
_DNF = "dnf -qy --setopt=timeout=20 --setopt=retries=2"
# k3s's own installer takes the policy for EL 8 on Fedora too.
_FETCH_POLICY = """
. /etc/os-release
case ${{VERSION_ID%%.*}} in 9 | 1?) release=9 ;; *) release=8 ;; esac
{dnf} --repofrompath=k3s,{url}/k3s/stable/common/centos/$release/noarch \\
    --setopt=k3s.gpgcheck=1 --setopt=k3s.gpgkey={url}/public.key install k3s-selinux
"""


def provide(run: Run, shell: Shell, spec: NodeSpec, seen: Seen) -> Iterator[Change]:
    """Raises KilnError for a lack that k3s would only show by never coming up."""
    if "route" in seen.lacks and needs_default_route(run.inventory, spec):
        raise KilnError("vm_gateway: the node has no default route, which k3s needs; set one, and replace the node")
    if "modules" in seen.lacks:
        if not run.check_mode:
            _install_modules(shell)
        yield creation("kernel-modules-extra")
    if "policy" in seen.lacks and (run.check_mode or _install_policy(run, shell, spec)):
        yield creation("k3s-selinux")


def _install_modules(shell: Shell) -> None:
    try:
        shell.install_packages(f'{_DNF} install "kernel-modules-extra-$(uname -r)"')
    except KilnError as error:
        raise KilnError(
            "vm_image: k3s needs the netfilter modules in kernel-modules-extra, which cannot be installed for the "
            f"running kernel; update and reboot the node, or use an image that has it: {error}"
        ) from None


def _install_policy(run: Run, shell: Shell, spec: NodeSpec) -> bool:
    if files := spec.settings["k3s_selinux_rpms"]:
        targets = [f"/var/cache/kiln-rpms/{number}.rpm" for number in range(len(files))]
        for file, target in zip(files, targets, strict=True):
            shell.upload(file, target)
        shell.install_packages(f"{_DNF} --disablerepo='*' install {shlex.join(targets)}\nrm -r /var/cache/kiln-rpms")
        return True
    try:
        shell.install_packages(_FETCH_POLICY.format(dnf=_DNF, url=shlex.quote(run.cluster.settings["k3s_selinux_url"])))
    except KilnError as error:
        why = f"the SELinux policy cannot be fetched ({str(error).strip().splitlines()[-1]})"
        if enabled(spec.settings["k3s_config"], "selinux"):
            raise KilnError(f"k3s_selinux_rpms: {why}, and selinux: true needs it; give its RPMs here") from None
        run.notes.append(f"{spec.name}: {why}, so k3s runs unconfined. To have it, set k3s_selinux_rpms.")
        return False
    return True
