"""What an adopted cluster brought beside its bundle. It is in the secrets file, and so in every backup."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field, replace

from ....module_utils.errors import KilnError
from ...model.machine import Machine
from ...state.secrets import Secrets
from .bundle import ADOPTED, Bundle
from .footing import Footing
from .patch import TOKEN_ARGUMENTS


@dataclass
class Heritage:
    name: str = ""  # Talos's name for the cluster.
    tokens: dict[str, str] = field(default_factory=dict)  # The issuer and the audiences of service-account tokens.
    footings: dict[str, Footing | None] = field(default_factory=dict)  # By VM. None where Kiln's own is the same.
    values: dict[str, str] = field(default_factory=dict, repr=False)  # By label; see withheld.py.

    @classmethod
    def of(cls, secrets: Secrets | None) -> Heritage:
        stored = secrets and (secrets.sections.get("talos") or {}).get(ADOPTED)
        if not stored:
            return cls()
        shape = json.loads(stored["shape"])
        footings = {name: footing and Footing(**footing) for name, footing in shape["footings"].items()}
        return cls(shape["name"], shape["tokens"], footings, dict(stored["values"]))

    def stored_in(self, secrets: Secrets, bundle: Bundle) -> Secrets:
        # As one text, because a bug report hides each value of the secrets file wherever it occurs.
        shape = json.dumps({key: value for key, value in asdict(self).items() if key != "values"})
        section = bundle | {ADOPTED: {"shape": shape, "values": dict(self.values)}}
        return replace(secrets, sections={**secrets.sections, "talos": section})

    def footing_of(self, machine: Machine) -> Footing | None:
        if machine.vm_name not in self.footings:
            raise KilnError(
                "these secrets are older than its adoption, and without its own network settings Kiln would cut it "
                "off; use the secrets.yml that adopt wrote, and put that one in cluster_secrets"
            )
        return self.footings[machine.vm_name]

    def token_arguments(self, endpoint: str) -> dict[str, str]:
        """Talos takes the endpoint for each that is not given. Another value would void every pod's token."""
        return {name: value for name, value in (self.tokens or TOKEN_ARGUMENTS).items() if value != endpoint}
