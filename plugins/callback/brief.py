# Copyright: The Kiln maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = """
name: brief
type: stdout
short_description: Ansible's usual output, without those of Kiln's tasks that changed nothing
description:
  - Your own tasks are shown as ever, and with C(-v) so are Kiln's.
  - Set C(display_skipped_hosts = false) beside it, or Ansible prints each task's name before it runs.
author: The Kiln maintainers (!UNKNOWN)
extends_documentation_fragment: [default_callback, result_format_callback]
"""

from pathlib import Path
from typing import Any

from ansible.plugins.callback.default import CallbackModule as Default
from ansible.utils.display import Display

_OURS = [Path(__file__).resolve().parents[2] / folder for folder in ("roles", "playbooks")]


class CallbackModule(Default):
    CALLBACK_NAME = "kiln.cluster.brief"

    def v2_runner_on_ok(self, result: Any) -> None:
        if _is_news(result):
            super().v2_runner_on_ok(result)

    def v2_runner_item_on_ok(self, result: Any) -> None:
        if _is_news(result):
            super().v2_runner_item_on_ok(result)

    def v2_playbook_on_include(self, included_file: Any) -> None:
        if Display().verbosity:
            super().v2_playbook_on_include(included_file)


def _is_news(result: Any) -> bool:
    is_kilns = any(map(Path(result.task.get_path() or "/").resolve().is_relative_to, _OURS))
    return bool(Display().verbosity or not is_kilns or result.result.get("changed") or result.warnings)
