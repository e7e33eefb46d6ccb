"""User options, their defaults, and the resolved configuration. This package does not import torch."""
