"""From a model's problem to its solved estimating equations."""
