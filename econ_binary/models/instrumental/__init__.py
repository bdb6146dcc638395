"""The IV probit, and what every model with instruments reports."""
