"""One run of the Pulumi engine: what kind it is, its lock and state, and what it tells the command."""
