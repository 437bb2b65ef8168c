"""The sandbox's Go builds, for the programs that only tests need."""

from nodepools_sandbox.go import build

__all__ = ["build"]
