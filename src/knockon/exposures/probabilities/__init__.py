"""Marginal and pairwise joint probabilities of exposures, in closed form or by Monte Carlo."""
