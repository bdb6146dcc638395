"""Instruments, two-stage least squares and the IV probit."""
