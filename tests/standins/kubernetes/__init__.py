"""What a stand-in for a Kubernetes node is made of: a real etcd and kube-apiserver, and a little of a kubelet."""
