"""The model of the edges, given the units."""
