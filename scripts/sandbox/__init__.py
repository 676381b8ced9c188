"""A private libvirt with no route out, and a guest image for it. The quickstart, the tests and the benchmarks use it."""
