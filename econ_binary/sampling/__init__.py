"""The sampling design: clusters, strata, and what a jackknife leaves out."""
