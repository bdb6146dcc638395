"""Covariances of estimates: the sandwich, influence functions and replicates."""
