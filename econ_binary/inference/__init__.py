"""Estimates with their covariance, the delta method, and hypothesis tests."""
