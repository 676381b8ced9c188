---
cluster_name: bridged
cluster_distribution: none
