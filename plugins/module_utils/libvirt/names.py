"""Volume names. A volume has no metadata, so its name is its mark: `SUBJECT.PART.kilnFORMAT-OWNER.SUFFIX`."""

from __future__ import annotations

import re
from dataclasses import dataclass

NAME_FORMAT = 1

_NAME = re.compile(
    rf"(?P<subject>.+)\.(?P<part>[\w-]+)\.kiln{NAME_FORMAT}-(?P<owner>\w+)\.(?P<suffix>qcow2|raw|iso|ign|ready)"
)


@dataclass(frozen=True)
class VolumeName:
    subject: str  # A VM's name; for a base image, its content; for the proof that one is whole, the image's name.
    part: str  # `root-GENERATION`, `seed-GENERATION`, `disk-NAME` or `base-ATTEMPT`.
    owner: str
    suffix: str

    def __str__(self) -> str:
        return f"{self.subject}.{self.part}.kiln{NAME_FORMAT}-{self.owner}.{self.suffix}"

    @property
    def kind(self) -> str:
        return self.part.partition("-")[0]

    @property
    def detail(self) -> str:
        return self.part.partition("-")[2]

    @property
    def disk(self) -> str | None:
        """The name of the VM's disk that it is, if any."""
        return {"root": "root", "disk": self.detail}.get(self.kind)

    @classmethod
    def parse(cls, name: str, owner: str) -> VolumeName | None:
        """The parts of the name, if it is one of `owner`'s."""
        match = _NAME.fullmatch(name)
        return cls(**match.groupdict()) if match and match["owner"] == owner else None
