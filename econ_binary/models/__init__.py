"""One family of estimators per file."""
