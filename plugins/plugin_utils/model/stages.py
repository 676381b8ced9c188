"""The stages of site.yml, which tags select."""

from __future__ import annotations

from collections.abc import Collection
from enum import StrEnum


class Stage(StrEnum):
    HOSTS = "hosts"
    IMAGES = "images"
    VMS = "vms"
    KUBERNETES = "kubernetes"


ALL_STAGES = frozenset(Stage)


def select_stages(asked: Collection[str], skipped: Collection[str], own: Collection[str]) -> frozenset[Stage]:
    """From --tags and --skip-tags. A tag among `own` that the user put on the whole of Kiln selects all of it."""
    whole = {"all", "tagged", *own} - ALL_STAGES
    named = ALL_STAGES.intersection(asked)
    return (ALL_STAGES if whole.intersection(asked) or not named else named).difference(skipped)
