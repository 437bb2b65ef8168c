"""`nodepools nodes replace`: the handover of single nodes to new ones in the same pool."""
