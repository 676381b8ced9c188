"""A stand-in for Talos nodes: the API that the real talosctl speaks, in front of a real etcd and kube-apiserver.

It follows Talos 1.12. `guests.TalosSite` makes the guests, and `factory.ImageFactory` serves their images.
"""
