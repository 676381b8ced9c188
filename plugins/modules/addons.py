#!/usr/bin/python
# Copyright: The Kiln maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = """
module: addons
short_description: Internal. Apply the cluster's manifests and charts
description:
  - Converges C(cluster_manifests) and C(cluster_charts) from the controller, and waits for their pods.
author: The Kiln maintainers (!UNKNOWN)
extends_documentation_fragment:
  - kiln.cluster.attributes.action
"""

EXAMPLES = """
- name: Apply the manifests and charts
  kiln.cluster.addons:
  run_once: true
"""

RETURN = ""
