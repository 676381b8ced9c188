"""The ownership mark that Kiln puts on what it creates."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import Any

from .errors import KilnError

# Only an adopted VM's mark has format 2. A Kiln that knows no more than 1 would take that VM's disks for missing.
MARK_FORMATS = (1, 2)
ADOPTED = "adopted"  # In the details.

# The owner of whatever a module makes outside the roles, which pass the cluster's random id.
STANDALONE = "standalone"

# How the name of a run's claim on a cluster starts. The digit is its format.
CLAIM_PREFIX = "kiln1-claim_"


@dataclass(frozen=True)
class Mark:
    owner: str
    subject: str  # The marked object's own UUID or VMID: a clone inherits the mark, but not this.
    details: dict[str, Any] = field(default_factory=dict)

    def claims(self, owner: str, subject: str) -> bool:
        return self.owner == owner and self.subject == subject

    def dumps(self) -> str:
        version = 2 if self.details.get(ADOPTED) else 1
        document = {"format": version, "owner": self.owner, "subject": self.subject, "details": self.details}
        return json.dumps(document, sort_keys=True, separators=(",", ":"))

    @classmethod
    def loads(cls, text: str | None, owner: str | None = None) -> Mark | None:
        """The mark in `text`, or None. One of a newer format is an error only if it is `owner`'s."""
        try:
            document = json.loads(text or "")
            if document["format"] in MARK_FORMATS:
                return cls(document["owner"], document["subject"], dict(document["details"]))
            if document["owner"] == owner:
                raise KilnError(f"a newer Kiln wrote this cluster's marks (format {document['format']}); upgrade Kiln")
        except (ValueError, KeyError, TypeError):
            pass
        return None
