"""What Kiln does on a node, in POSIX shell."""

from __future__ import annotations

import base64
import posixpath
import shlex
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from shlex import quote

from ....module_utils.errors import KilnError
from ...model.machine import Machine
from ...model.run import Run
from ...nodes.scripts import TELL, parse_told
from ...nodes.ssh import Ssh
from ...nodes.waiting import NotYet, wait_for
from . import layout
from .config import api_port
from .layout import Paths
from .probe import Seen, probe_script
from .releases import sha256

# The dot keeps k3s from reading a file that is half written.
_RECEIVE = """
umask 077
target={target} partial={partial}
(umask 022; mkdir -p "${{target%/*}}")
trap 'rm -f "$partial"' EXIT
cat >"$partial"
[ "$(sha256sum <"$partial")" = "{digest}  -" ] || {{ echo "$target arrived damaged" >&2; exit 1; }}
{vet}
sync "$partial"
mv -f "$partial" "$target"
"""
_VET_BINARY = """
chmod 755 "$partial"
says=$("$partial" --version 2>&1 | head -n 1)
case $says in
    *" version "{version}" "*) ;;
    *) echo "the binary is not k3s "{version}" for $(uname -m); it says: $says" >&2; exit 1 ;;
esac
if selinuxenabled 2>/dev/null && rpm -q k3s-selinux >/dev/null 2>&1; then
    chcon -t container_runtime_exec_t "$partial"
fi
for tool in kubectl crictl ctr; do
    command -v $tool >/dev/null || [ -e "${{target%/*}}/$tool" ] || ln -sf k3s "${{target%/*}}/$tool"
done
"""
PUT = """
umask 077
put() {
    (umask 022; mkdir -p "${1%/*}")
    partial="${1%/*}/.kiln-partial"
    base64 -d >"$partial"
    chmod "$2" "$partial"
    sync "$partial"
    mv -f "$partial" "$1"
}
"""
# The unit has no start timeout, so a plain start of a node that cannot join would never return.
_AWAIT = """
timeout 10 systemctl start "$service" 2>/dev/null || true
systemctl is-active --quiet "$service" || { journalctl -qu "$service" -n 1 -o cat >&2; exit 1; }
"""
# Flags are spelt as in config.yaml, which k3s adds to them: it refuses two spellings of one flag.
_SNAPSHOT = """
folder=$(mktemp -d {server}/kiln-snapshot.XXXXXX)
trap 'rm -rf "$folder"' EXIT
{binary} etcd-snapshot save --name=kiln --etcd-server=https://127.0.0.1:{port} \\
    --etcd-snapshot-dir="$folder" --etcd-s3=false --etcd-snapshot-compress=false >&2
cat "$folder"/kiln-*
"""
# Only what is the old cluster's. Manifests, charts, policies and snapshots stay where k3s and the user look for them.
_SET_ASIDE = """
systemctl stop "$service" 2>/dev/null || ! systemctl is-active --quiet "$service"
aside={server}.before-restore-$(date +%s)
for path in {server}/db/* {server}/tls {server}/cred {server}/token {server}/agent-token {server}/node-token; do
    if [ "$path" != {server}/db/snapshots ] && {{ [ -e "$path" ] || [ -L "$path" ]; }}; then
        target=$aside${{path#{server}}}
        (umask 077; mkdir -p "${{target%/*}}")
        mv "$path" "$target"
    fi
done
rm -f {forgotten}
"""
# With etcd-s3 set, k3s would look for the path in the bucket.
_RESET = """
if ! output=$({binary} server --cluster-reset --cluster-reset-restore-path={snapshot} --etcd-s3=false 2>&1); then
    printf '%s\\n' "$output" | tail -n 15 >&2
    exit 1
fi
rm {snapshot}
"""
_JOURNAL = """
echo "The end of the journal of $service:"
journalctl -qu "$service" -n 15 -o cat | cut -c -400
"""
# Nodes have no sqlite3. Whatever changes in the database while it is copied is in the log that is copied after it,
# unless SQLite has started the log over, which changes its header. With no log, the database itself must be unchanged.
_COPY_SQLITE = """
folder=$(mktemp -d {server}/kiln-snapshot.XXXXXX)
trap 'rm -rf "$folder"' EXIT
era() {{ if [ -s {database}-wal ]; then head -c 32 {database}-wal | base64; else stat -c %y {database}; fi; }}
for attempt in $(seq 20); do
    before=$(era)
    cp {database} "$folder/db"
    if [ -e {database}-wal ]; then cp {database}-wal "$folder/log"; else : >"$folder/log"; fi
    if [ "$(era)" = "$before" ]; then
        stat -c 'kiln %s' "$folder/db"
        cat "$folder/db" "$folder/log"
        exit
    fi
    sleep 1
done
echo "SQLite was too busy to be copied in $attempt attempts" >&2
exit 1
"""
# An etcd beside the SQLite file is the half-filled one of a move that was cut short. k3s would go on with it.
_UNDO_HALF_A_MOVE = """
systemctl stop "$service"
if [ -e {database} ] && [ -e {server}/db/etcd ]; then mv {server}/db/etcd {server}/db/etcd.unfinished-$(date +%s); fi
"""
# k3s starts again whatever becomes of this run, and makes the certificates that it misses.
_RENEW = """
trap '' HUP PIPE
trap 'systemctl daemon-reload; systemctl start --no-block "$service"' EXIT
systemctl stop "$service"
output=$({binary} certificate rotate --data-dir={data_dir} 2>&1) || {{ printf '%s\\n' "$output" >&2; exit 1; }}
"""
_LONG = 1800


def put_line(path: str, text: str) -> str:
    """For a script that starts with `PUT`."""
    mode = "644" if path.startswith(layout.UNITS) else "600"
    return f"echo {base64.b64encode(text.encode()).decode()} | put {quote(path)} {mode}"


class Shell:
    def __init__(self, run: Run, machine: Machine) -> None:
        self._run = run
        self._machine = machine
        self._ssh = Ssh(run)
        self._paths = Paths.of(run, machine)

    def probe(self) -> Seen:
        return Seen.parse(self._paths, self._do(probe_script(self._paths), timeout=45))

    def install(self, file: Path, target: str, version: str) -> None:
        self.upload(file, target, _VET_BINARY.format(version=quote(version)))

    def install_packages(self, script: str) -> None:
        self._do(script, timeout=self._run.cluster.settings["cluster_ready_timeout"])

    def upload(self, file: Path, target: str, vet: str = "") -> None:
        partial = posixpath.join(posixpath.dirname(target), ".kiln-upload")
        script = _RECEIVE.format(target=quote(target), partial=quote(partial), digest=sha256(file), vet=vet)
        self._ssh.send(self._machine, file, script, timeout=_LONG)

    def download(self, path: str, into: Path) -> None:
        self._receive(f"cat {quote(path)}", into)

    def configure(self, write: Mapping[str, str], remove: Collection[str], *, start: bool) -> None:
        """Also enables the service. `start` does not wait for it."""
        lines = [PUT]
        if self._paths.is_server:
            lines.append(f"(umask 022; mkdir -p -m 700 {quote(self._paths.server)})")
        # The unit comes last: once it is there, a reboot may start k3s.
        lines += [put_line(path, write[path]) for path in sorted(write, key=lambda path: path.endswith(".service"))]
        lines += [f"rm -f {quote(path)}" for path in remove]
        if any(path.startswith(layout.UNITS) for path in (*write, *remove)):
            lines.append("systemctl daemon-reload")
        lines.append('systemctl is-enabled --quiet "$service" || systemctl enable --quiet "$service"')
        self._do("\n".join([*lines, self._restart_script() if start else ""]))

    def restart(self) -> None:
        self._do(self._restart_script())
        self.wait_until_active()

    def wait_until_active(self) -> None:
        def active() -> None:
            reply = self._ssh.run(self._machine, self._paths.naming + _AWAIT, check=False)
            if reply.status:
                raise NotYet(reply.stderr.strip() or "it is starting")

        try:
            timeout = self._run.cluster.settings["cluster_ready_timeout"]
            wait_for(f"{self._paths.service} to start", active, timeout=timeout)
        except KilnError as error:
            raise KilnError(f"{error}\n{self.journal()}") from None

    def journal(self) -> str:
        with suppress(KilnError):
            return self._do(_JOURNAL, timeout=20).rstrip()
        return ""

    def keep_from_restarting(self) -> None:
        self._do(f"[ ! -d {posixpath.dirname(layout.DEPARTED)} ] || touch {layout.DEPARTED}", timeout=20)

    def save_snapshot(self, binary: str, into: Path) -> None:
        port = api_port(self._run.inventory)
        self._receive(_SNAPSHOT.format(server=quote(self._paths.server), binary=binary, port=port), into)

    def copy_sqlite(self, into: Path) -> None:
        """A line with the database's size, the database, and its write-ahead log."""
        self._receive(_COPY_SQLITE.format(server=quote(self._paths.server), database=quote(self._paths.sqlite)), into)

    def put_sqlite(self, snapshot: Path) -> None:
        self._do(f"(umask 022; mkdir -p -m 700 {quote(self._paths.server)})")
        self.upload(snapshot, self._paths.sqlite)

    def stop_for_move(self) -> None:
        script = _UNDO_HALF_A_MOVE.format(server=quote(self._paths.server), database=quote(self._paths.sqlite))
        self._do(script, timeout=180)

    def set_data_aside(self) -> None:
        """Stop k3s and make the node join anew, deleting no data."""
        forgotten = shlex.join([layout.LAST_VERSION, layout.DEPARTED, layout.ROTATED, self._paths.certificate])
        script = _SET_ASIDE.format(server=quote(self._paths.server), forgotten=forgotten)
        self._do(script, timeout=180)

    def reset_from(self, binary: str, snapshot: Path) -> None:
        target = f"{self._paths.data_dir}/kiln-restore.db"
        self.upload(snapshot, target)
        self._do(_RESET.format(binary=binary, snapshot=quote(target)), timeout=_LONG)

    def read(self, paths: Collection[str]) -> dict[str, str]:
        return parse_told(self._do(TELL + "".join(f"tell {quote(path)} <{quote(path)}\n" for path in paths)))

    def ask_k3s(self, binary: str, *command: str) -> str:
        """A command that goes to this node's own server."""
        return self._do(self._k3s(binary, *command), timeout=_LONG)

    def replace_authorities(self, binary: str, files: Mapping[str, str]) -> None:
        """By their paths below `tls`. k3s checks them, and keeps them in its datastore for each server's next start."""
        folder = f"{self._paths.server}/kiln-rotate-ca"
        lines = [PUT, f"trap {quote(f'rm -rf {quote(folder)}')} EXIT"]
        lines += [put_line(f"{folder}/tls/{name}", text) for name, text in files.items()]
        self._do("\n".join([*lines, self._k3s(binary, "certificate", "rotate-ca", f"--path={folder}")]))

    def renew_certificates(self, binary: str) -> None:
        self._do(_RENEW.format(binary=binary, data_dir=quote(self._paths.data_dir)), timeout=300)
        self.wait_until_active()

    def _k3s(self, binary: str, *command: str) -> str:
        server = f"--server=https://127.0.0.1:{api_port(self._run.inventory)}"
        return shlex.join([binary, *command, f"--data-dir={self._paths.data_dir}", server])

    def _restart_script(self) -> str:
        # systemd finishes the job even if this run is killed.
        return f'rm -f {layout.DEPARTED}\nsystemctl daemon-reload\nsystemctl restart --no-block "$service"'

    def _receive(self, script: str, into: Path) -> None:
        with into.open("wb") as stream:
            self._ssh.receive(self._machine, script, stream, timeout=_LONG)

    def _do(self, script: str, timeout: float = 120) -> str:
        return self._ssh.run(self._machine, self._paths.naming + script, timeout=timeout).stdout
