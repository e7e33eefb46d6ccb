"""Link prediction metrics."""
