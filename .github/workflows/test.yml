---
name: Test

on:
  push:
    branches: [main]
  pull_request:
  # Vendors move their images and releases whether or not anything changes here.
  schedule:
    - cron: "17 4 * * 1"

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    name: ${{ matrix.suite }}, ansible-core ${{ matrix.core }}
    runs-on: ubuntu-24.04
    timeout-minutes: 150
    strategy:
      fail-fast: false
      matrix:
        suite: [full, real, sanity]
        core: ["2.19", newest]
        # constraints.txt holds ansible-core to 2.19 on Python 3.11, and leaves it free on later ones.
        include:
          - {core: "2.19", python: "3.11"}
          - {core: newest, python: "3.13"}
    steps:
      - uses: actions/checkout@v4
        with: {fetch-depth: 0}  # Some tests run a released commit.
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}

      - name: Run the tests
        if: matrix.suite != 'sanity'
        run: scripts/test --${{ matrix.suite }}

      - name: Run ansible-test sanity on the built collection
        if: matrix.suite == 'sanity'
        run: |
          scripts/setup --no-libvirt
          scripts/sanity --docker
