from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = """
options: {}
attributes:
  check_mode:
    description: Can predict what would change, without changing it.
    support: full
  diff_mode:
    description: Can show what changes, before and after.
    support: full
"""

    ACTION = """
options: {}
notes:
  - This is an internal step of Kiln's own roles. Use the roles.
attributes:
  action:
    description: Runs on the controller, as a step of Kiln's own roles.
    support: full
  check_mode:
    description: Can predict what would change, without changing it.
    support: full
  diff_mode:
    description: Can show what changes, before and after.
    support: full
"""
