"""Karpenter: its real controller, and the side of the clouds and of Pulumi that it works with."""
