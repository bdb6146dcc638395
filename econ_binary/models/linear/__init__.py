"""The linear probability model, its estimators and its diagnosis."""
