"""Covariances, the delta method, effects and hypothesis tests."""
