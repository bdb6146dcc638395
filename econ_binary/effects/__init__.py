"""Marginal effects, predictive margins, contrasts and interactions."""
