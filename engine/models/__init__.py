"""Encoders and latent models."""
