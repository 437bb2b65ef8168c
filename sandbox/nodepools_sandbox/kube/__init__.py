"""Real Kubernetes control planes for the sandbox's clusters, started when a client first asks."""
