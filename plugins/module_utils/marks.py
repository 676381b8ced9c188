"""The ownership mark that Kiln puts on what it creates."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import Any

from .errors import KilnError

MARK_FORMAT = 1

# The owner of whatever a module makes outside the roles, which pass the cluster's random id.
STANDALONE = "standalone"


@dataclass(frozen=True)
class Mark:
    owner: str
    subject: str  # The marked object's own UUID or VMID: a clone inherits the mark, but not this.
    details: dict[str, Any] = field(default_factory=dict)

    def claims(self, owner: str, subject: str) -> bool:
        return self.owner == owner and self.subject == subject

    def dumps(self) -> str:
        document = {"format": MARK_FORMAT, "owner": self.owner, "subject": self.subject, "details": self.details}
        return json.dumps(document, sort_keys=True, separators=(",", ":"))

    @classmethod
    def loads(cls, text: str | None, owner: str | None = None) -> Mark | None:
        """The mark in `text`, or None. One of a newer format is an error only if it is `owner`'s."""
        try:
            document = json.loads(text or "")
            if document["format"] == MARK_FORMAT:
                return cls(document["owner"], document["subject"], dict(document["details"]))
            if document["owner"] == owner:
                raise KilnError(f"a newer Kiln wrote this cluster's marks (format {document['format']}); upgrade Kiln")
        except (ValueError, KeyError, TypeError):
            pass
        return None
