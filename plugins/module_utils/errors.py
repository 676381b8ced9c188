"""The one exception that Kiln shows to users."""

from __future__ import annotations


class KilnError(Exception):
    """A failure whose message is complete as it stands: what went wrong, where, and what to do."""
