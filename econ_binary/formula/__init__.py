"""From a formula and a data frame to an estimation sample. The only importer of patsy."""
