"""Arrays only: links, likelihoods, optimisers, rank and separation."""
