"""Effects that are absorbed and not estimated as columns, as in ``y ~ x | id + year``."""
