---
plugin: kiln.cluster.pools
pools:
  controllers:
    groups: control_plane
    count: 1
    name: controller-{n}
    first_ip: 192.168.160.11
  compute:
    groups: workers
    count: 2
    name: worker-{n}
    first_ip: 192.168.160.101
