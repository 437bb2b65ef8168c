"""Empties nodes as fast as their workloads allow, and sees that those workloads recover."""
