"""The `dlsm` command."""
