"""Devices, memory and collectives."""
