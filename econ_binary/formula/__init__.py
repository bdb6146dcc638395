"""From a formula to a design matrix. It knows nothing of any model, and alone imports patsy."""
