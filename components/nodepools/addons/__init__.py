"""What runs inside a cluster, as pulumi-kubernetes resources. `opts` carries their parent and provider."""
