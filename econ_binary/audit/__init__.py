"""Cross-checks against statsmodels, which is imported only when one runs."""
