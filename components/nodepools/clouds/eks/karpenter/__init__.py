"""Karpenter on EKS, where we run the controller ourselves."""
