"""A real etcd, API server and scheduler on loopback. `fit` needs nothing else of the sandbox."""
