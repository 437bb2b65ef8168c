"""Pools whose nodes Karpenter makes, on any cloud. A generation is one NodePool and one node class."""
