"""Cross-validation and overfitting curves."""
