"""Communities and influence in a finished run."""
