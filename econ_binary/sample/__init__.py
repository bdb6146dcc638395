"""The rows that a model uses: its outcome, weights, subset and missing values."""
