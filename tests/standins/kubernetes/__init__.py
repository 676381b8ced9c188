"""What a stand-in for a Kubernetes node is made of: a real etcd and control plane, and a little of a kubelet."""
