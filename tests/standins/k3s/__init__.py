"""A stand-in for the k3s binary: its configuration, token and join rules, before a real etcd and kube-apiserver."""
