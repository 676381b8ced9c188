"""Rotates the key with which Kiln logs in, and the host keys that it gave the nodes."""

from __future__ import annotations

from ...module_utils.errors import KilnError
from ..inventory.problems import name_some
from ..inventory.specs import Subject
from ..model.machine import Machine
from ..nodes.access import has_kilns_key, has_ssh
from ..nodes.keys import admits, authorise, give_host_key
from .passes import Pass, Rotator, Trust, on_all


class SshRotator(Rotator):
    stored = frozenset({Subject.SSH_KEY, Subject.HOST_KEYS})

    @property
    def machines(self) -> list[Machine]:
        return [m for m in self.run.machines.values() if m.exists and has_kilns_key(m) and not m.leaving]

    def why_not(self, subject: Subject) -> str:
        return "" if self.machines else "no node has a login of Kiln's"

    def passes(self, subject: Subject) -> list[Pass]:
        if subject is Subject.HOST_KEYS:
            return [Pass(subject, "give each node a new host key", Trust.IN_FORCE, self._give_host_keys)]
        return [
            Pass(subject, "authorise the new SSH key, and try it", Trust.ACCEPTED, self._authorise),
            Pass(subject, "take the old SSH key away, and see it refused", Trust.ALONE, self._authorise),
        ]

    def _authorise(self) -> None:
        secrets = self.run.secrets
        generations = secrets.all_generations(Subject.SSH_KEY)
        new, old = map(secrets.client_key_of, generations[generations.index(self.rotation) :][:2])

        def converge(machine: Machine) -> None:
            authorise(self.run, machine)
            if not admits(self.run, machine, new):
                raise KilnError("its sshd does not take the new key from the login's authorized_keys")
            if old not in secrets.client_keys and admits(self.run, machine, old):
                raise KilnError("it still takes the old key; remove the copy that was made of it")

        on_all("the SSH keys", self.machines, converge)

    def _give_host_keys(self) -> None:
        built = [machine for machine in self.machines if not (machine.built and machine.built.host_key)]
        on_all("the host keys", built, lambda machine: give_host_key(self.run, machine))
        if own := [m.name for m in self.run.machines.values() if m.exists and has_ssh(m) and m not in built]:
            self.run.notes.append(f"{name_some(own)}: their host keys are not Kiln's, and were left alone.")
