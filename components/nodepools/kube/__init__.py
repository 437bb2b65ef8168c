"""Our way to a Kubernetes cluster: the client, a cache of its objects, and waiting within a deadline."""
