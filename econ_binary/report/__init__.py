"""Neutral documents and grids, one renderer per format, and the plot style."""
