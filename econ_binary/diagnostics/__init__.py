"""Goodness of fit, classification and the diagnostics of the linear probability model."""
