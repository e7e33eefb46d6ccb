"""Samplers, which turn a graph into training batches."""
