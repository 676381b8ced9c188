---
namespace: kiln
name: cluster
version: 0.1.0
description: From an inventory to a running k3s or Talos cluster on libvirt or Proxmox VE
readme: README.md
authors:
  - The Kiln maintainers
license:
  - GPL-3.0-or-later
tags: [infrastructure, linux, kubernetes, libvirt, proxmox, k3s, talos]
# The build does not read .gitignore, and state folders hold secrets.
build_ignore:
  - kiln-report.md
  - .kiln
  - "*/.kiln"
  - .ansible
  - .ansible-lint
  - .yamllint
  - .cache
  - .ci
  - .github
  - .gitignore
  - .hypothesis
  - .venv
  - ".*_cache"
  - "*.tar.gz"
  - ansible.cfg
  - benchmarks
  - collections
  - constraints.txt
  - extensions
  - pyproject.toml
  - rendered
  - scripts
  - tests
