# Copyright: The Kiln maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = """
module: render
short_description: Internal. Write each node's configs, with secrets hidden
description:
  - Writes user-data, network config, Ignition, and k3s's or Talos's config into C(cluster_render_dir).
  - A step of the role C(kiln.cluster.render). It removes the files that it wrote earlier and that are no longer due.
author: The Kiln maintainers (!UNKNOWN)
extends_documentation_fragment: kiln.cluster.attributes.action
options: {}
"""

EXAMPLES = """
- name: Write each node's configs
  kiln.cluster.render:
  run_once: true
"""

RETURN = """
path:
  description: The folder.
  returned: success
  type: str
files:
  description: The files that were written or removed, relative to the folder.
  returned: success
  type: list
  elements: str
  sample: [server-1/user-data]
"""
