"""Using a trained run: encoding, scoring, ranking and export."""
