"""Writers for each output format. They take Arrow data, and a file appears complete or not at all."""
