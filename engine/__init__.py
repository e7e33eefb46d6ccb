"""Graphs, samplers, models, training and inference. Knows neither Ray nor the terminal."""
