"""Sequences of steps that a command runs."""
