"""Sparse lists of the pairs of units whose exposures are dependent."""
