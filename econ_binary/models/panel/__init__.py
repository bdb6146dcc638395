"""Models with ``group=``: random effects, and the conditional logit."""
