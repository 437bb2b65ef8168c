"""Karpenter on AKS, which runs the controller itself as node auto-provisioning."""
