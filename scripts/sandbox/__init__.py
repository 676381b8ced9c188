"""A private libvirt with no route out, and a guest image for it: for the quickstart, tests and benchmarks."""
