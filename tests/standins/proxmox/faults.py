"""Faults that a test plants, each firing on the next requests or tasks that match."""

import re
from dataclasses import dataclass

from .errors import ApiError


@dataclass
class Fault:
    stage: str
    pattern: str
    action: object
    times: int
    skip: int
    fired: int = 0


class Faults:
    """Patterns are searched in `METHOD /path` for requests, and in the type (`qmstart`) for tasks.

    The task pattern `volume grown` fails a resize between growing the volume and writing its size into the config.
    """

    def __init__(self):
        self._planted = []

    def before(self, pattern, action, times=1, skip=0):
        """Call `action(call)` ahead of the request. It may raise ApiError, or change the cluster."""
        return self._plant(Fault("before", pattern, action, times, skip))

    def after(self, pattern, action, times=1, skip=0):
        """Call `action(call)` once the request has had its effect, before the client hears of it."""
        return self._plant(Fault("after", pattern, action, times, skip))

    def refuse(self, pattern, message, status=500, times=1):
        return self.before(pattern, _raiser(message, status), times)

    def lose_reply(self, pattern, times=1, skip=0):
        """Answer 596 although the request was carried out."""
        return self.after(pattern, _raiser("Connection timed out", 596), times, skip)

    def fail_task(self, pattern, message, times=1):
        return self._plant(Fault("task", pattern, _raiser(message, 500), times, 0))

    def clear(self):
        self._planted.clear()

    def fire(self, stage, subject, argument=None):
        for fault in list(self._planted):
            if fault.stage != stage or fault.fired >= fault.times or not re.search(fault.pattern, subject):
                continue
            if fault.skip:
                fault.skip -= 1
                continue
            fault.fired += 1
            fault.action(argument)

    def _plant(self, fault):
        self._planted.append(fault)
        return fault


def _raiser(message, status):
    def action(_):
        raise ApiError(message, status)

    return action
