"""Reading, storing and splitting graphs."""
