"""A replacement in waves, which needs room for only a few nodes beyond the old pool."""
